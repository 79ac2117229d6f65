"""One timing loop, and the clocks and scopes that it runs."""
