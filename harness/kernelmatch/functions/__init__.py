"""Wraps a user's plain NumPy function and its examples as an ordinary plug-in."""
