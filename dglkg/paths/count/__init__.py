"""Count paths exactly, as products of sparse matrices."""
