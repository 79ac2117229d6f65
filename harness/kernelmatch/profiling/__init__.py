"""`profile`: runs a script once, and compares its costliest functions on their real arguments."""
