"""SciPy's calls. A module here is imported only once the user's code has imported its library."""
