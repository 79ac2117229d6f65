"""Loads plug-ins into a `Catalog`, composes chains, and finds the source that a function uses."""
