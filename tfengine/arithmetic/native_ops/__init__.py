"""The Python side of the ops in `../kernels`: functions that add them to a graph, and their gradients."""
