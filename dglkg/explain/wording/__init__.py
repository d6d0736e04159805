"""How a path reads.

`sentences` words it, either in English, with the `grammar` of its relations and events, or in the user's own
`phrases`.
"""
