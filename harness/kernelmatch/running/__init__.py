"""`run` and `verify`: which cases, in what order, and keeping their results."""
