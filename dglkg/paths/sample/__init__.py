"""Sample paths with DGL random walks. Start at `finder`, which puts the stages of the search together."""
