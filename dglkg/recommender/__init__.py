"""A loaded run: recommend, score, explain, evaluate, export."""
