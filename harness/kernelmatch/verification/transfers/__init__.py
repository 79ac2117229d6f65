"""Moves ordinary NumPy arrays to and from a device quickly, through pinned staging buffers."""
