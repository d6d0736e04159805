"""The HTTP server. It needs the `serve` extra, so nothing imports it until `serve` is called."""
