"""Runs a function on stand-ins for its arrays and numbers, and records what it does as IR."""
