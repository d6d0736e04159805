"""Turn a model's paths into reasons that a customer can read.

Start at `reasons.py`, which takes the paths that an `Explainer` finds through these steps:

- `merging` joins the paths that read the same, and `people` counts them in the graph.
- `telling` measures how much each value says, and `choosing` picks the few to show.
- `sentences` words them, in `english` (with `grammar` and `events`) or in the user's `phrases`.

The result is an `Explanation`, in `records`. `quality` measures explanations. `pages` renders them, with
`drawing` (and its `layout` and `boxes`) and `charts`.
"""
