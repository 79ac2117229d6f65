"""The one block that a GPU kernel launches."""

COLUMNS, ROWS = 32, 8
"""Its threads: side by side along the saturations, and sharing out the hues."""
BATCH = 23
"""Loads that a thread issues before it uses any. One batch covers 180 hues."""


def macros(columns: int = COLUMNS, rows: int = ROWS) -> list[str]:
    return [f"-DCOLUMNS={columns}", f"-DROWS={rows}", f"-DBATCH={BATCH}"]
