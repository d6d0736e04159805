"""Turn a model's paths into reasons that a customer can read.

Start at `reasons.py`. It takes the paths that a model's `Explainer` finds, has `select` pick a few, and has
`wording` make a sentence of each. `options` is what a caller may ask for, and `records` is what they get.
"""
