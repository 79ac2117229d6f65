"""Kernels as trees of statements and expressions, which any of the languages can render."""
