"""Deciding whether a kernel is right, and naming its fault if not."""
