"""The DGL import, the heterograph, the kernels and partitioning."""
