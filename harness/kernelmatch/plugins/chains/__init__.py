"""Composes several operations into a chain, which is verified and timed like any operation."""
