"""Count paths exactly, as products of sparse matrices.

Start at `route_counts`, which has the formula and the counts that models read. `routes` builds their
matrices, `counts` has the compiled products, and `recency` discounts interactions by their age.
"""
