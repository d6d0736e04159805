"""The two models. They know nothing of ranks, files or ids."""
