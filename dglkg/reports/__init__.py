"""Every HTML page, chart and drawing. A page has no script and no outside resource."""
