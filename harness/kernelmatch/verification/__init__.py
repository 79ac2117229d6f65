"""Evaluating an operation: its generators, its reference, its probes and its tolerance."""
