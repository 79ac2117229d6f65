"""Renders HTML from Jinja templates: a report's index.html, and a notebook's cell."""
