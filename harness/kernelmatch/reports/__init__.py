"""Turns runs into tables, verdicts, charts and the HTML page.

`summaries.py` and `machines.py` summarise a run's samples, and `ranking.py` compares the results.
`verdict/` and `tables.py` put those into words and cells, which `terminal.py`, `markdown.py`,
`notebook.py` and `page/` lay out. `build.py` writes a whole report.
"""
