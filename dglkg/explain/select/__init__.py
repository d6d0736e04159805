"""Which paths to show."""
