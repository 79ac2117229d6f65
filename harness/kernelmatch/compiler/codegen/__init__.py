"""Renders kernels in CUDA C, OpenCL C and Numba's Python, with the host's code around them."""
