"""Sample paths from users to items, by joining DGL's random walks from both ends.

Start at `finder`. It draws `walks` on the `walk_graph`, passes them to `joining`, and adds the `short_paths`
that they missed. `sampler` is the public class around it, and `workers` spreads that over processes.
"""
