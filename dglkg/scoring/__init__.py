"""What serving and evaluation ask of any model: queries, scorers, and lists of the best items."""
