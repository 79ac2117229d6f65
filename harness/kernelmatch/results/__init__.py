"""What a run records, the run file that stores it, and the figures and tables derived from it."""
