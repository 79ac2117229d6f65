"""Copying ordinary arrays to and from a device through pinned memory."""
