"""Writes a function's port as a module that needs no harness, and verifies that module."""
