"""Composing operations into one, which the verifier and the timer take as any other."""
