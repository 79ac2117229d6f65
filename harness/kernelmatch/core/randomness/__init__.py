"""Finds the random generators that a function uses, and makes its draws repeat for a check."""
