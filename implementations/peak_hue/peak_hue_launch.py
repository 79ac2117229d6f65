"""The shape of the single block that a peak_hue GPU kernel launches."""

from ..common.launch import define_options

# A row of threads takes neighbouring saturations, and the rows share out the hues.
COLUMNS, ROWS = 32, 8
# A thread issues this many loads before it uses any. One batch covers 180 hues.
BATCH = 23


def compiler_options(columns: int = COLUMNS, rows: int = ROWS) -> list[str]:
    return define_options(COLUMNS=columns, ROWS=rows, BATCH=BATCH)
