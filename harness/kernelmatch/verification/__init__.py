"""Decides whether a kernel is right, by comparing its results with its operation's reference."""
