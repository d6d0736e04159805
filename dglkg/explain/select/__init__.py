"""Which paths to show.

`people` merges the paths that differ only in other users, and counts those users. `values` measures how much
a genre or a director tells a reader. `choosing` uses both to pick a few paths. `count_paths` supplies paths
for a model that scores by counting them, or that has none.
"""
