"""Explanation records, their quality and their rendering."""
