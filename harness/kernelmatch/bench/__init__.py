"""Buffers on a device, the calling of kernels, the verifier and the clocks."""
