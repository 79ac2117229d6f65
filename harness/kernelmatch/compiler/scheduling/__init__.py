"""Decides which values are stored and which kernels compute them, and assigns their buffers."""
