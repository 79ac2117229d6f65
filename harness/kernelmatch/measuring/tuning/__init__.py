"""`tune`: which configurations to try, in what order, and which of them is best."""
