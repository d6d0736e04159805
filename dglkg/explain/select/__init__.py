"""Which paths to show.

`people` merges the paths that differ only in other users, and counts those users. `timing` finds in which
order they chose, and how often the user had an item. `values` measures how much a genre or a director tells a
reader. `choosing` picks a few paths. `count_paths` and its `legs` supply paths for a model that scores by
counting them, or that has none.
"""
