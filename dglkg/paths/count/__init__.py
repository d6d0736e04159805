"""Count paths exactly, as products of sparse matrices.

Start at `route_counts`, which has the formula and the counts that the hybrid reads. `routes` says which
matrices they need, `matrices` builds those in bounded memory, and `counts` has the compiled products.
`sequences` counts what came next and what came together, and `recency` weighs events by their age.
"""
