"""Recognises, reads and writes users' files.

To read, `locate` expands a name into files, `recognise` picks a reader for each, and every reader
is a `Source`. To write, `outputs` picks a `write_*` module for a `WritableResult`.

A *band* is a range of rows. What GDAL calls a band is a *channel* or a *plane* here.
"""
