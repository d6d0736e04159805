"""The DGL import, devices, the graph as edge arrays or in parts, and the kernels."""
