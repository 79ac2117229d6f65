"""Finds the lines of a user's files that a function uses, which are all that a run file may hold.

`used_source.py` is the entry point. `literals.py` decides whether a port's source may be stored.
"""
