"""The path sampler: DGL random walks from both ends, joined where they meet."""
