"""Turning runs into answers: the terminal tables, the verdicts, the charts and the page."""
