"""Runs explicit loops inside kernels, in parallel where that is proved safe.

`choice` picks the loops. `thread_code` turns one into a thread's statements, `parallel` shares its
iterations among threads, and `launches` gives the host's steps.
"""
