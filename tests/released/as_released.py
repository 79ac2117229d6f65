"""Helpers for the tests that pin what the manual of release 0.1.0 shows, and its run files.

Later releases may add to that, and may change none of it. These tests use only the names in
`kernelmatch.__all__` and the command. A failure means that a user's program would break, so mend
the code, not the test or the frozen files in tests/data.
"""

import contextlib
import csv
import io
import json
from pathlib import Path

from typer.testing import CliRunner

from kernelmatch.cli.commands import app

DATA = Path(__file__).parents[1] / "data"
ONE_SIZE = DATA / "run-version-1.json"
TWO_SIZES = DATA / "run-version-1-faults.json"
BLEND = DATA / "released-blend.py.txt"
SCALE = Path(__file__).with_name("scale_plugin.py")


def words(text):
    return text.split()


BACKENDS = words("numpy numba-cpu opencv pycuda pyopencl cupy numba-cuda")
SCOPES = words(
    "kernel resident upload download roundtrip roundtrip_pinned roundtrip_fresh first_call"
)
COLUMNS = words(
    "device operation backend implementation dataset size status reason scope samples median_s "
    "low_s high_s spread speedup gb_per_s ceiling_share flags device_kind threads created"
)
COMPARISON_KEYS = set(words("format version command old new notes outcome conclusion cases"))
COMPARED_CASE_KEYS = set(
    words(
        "name operation backend implementation dataset size device scope verdict reason detail "
        "old_s new_s ratio low high threshold_percent pair_ratios"
    )
)


def in_process(*arguments, cwd):
    """Run the command without starting a process. Bad input raises, where it would exit with 2."""
    with contextlib.chdir(cwd):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def released_cells(text):
    """Return a CSV's header and rows, without the columns that were added at the end."""
    return [row[: len(COLUMNS)] for row in csv.reader(io.StringIO(text))]


def frozen_cells(run_file):
    return released_cells(run_file.with_suffix(".csv").read_text(encoding="utf-8"))


def values(records, *keys):
    """Return the set of what the records hold under one key, or of tuples for several."""
    found = {tuple(record[key] for key in keys) for record in records}
    return found if len(keys) > 1 else {only for (only,) in found}


def assert_report_in(folder):
    assert {"index.html", "summary.md", "results.csv"} <= {path.name for path in folder.iterdir()}
    assert {".png", ".svg"} <= {path.suffix for path in (folder / "charts").iterdir()}
    assert released_cells((folder / "results.csv").read_text(encoding="utf-8"))[0] == COLUMNS


def read_comparison(path, command):
    document = read_json(path)
    assert set(document) >= COMPARISON_KEYS
    assert (document["format"], document["version"]) == ("kernelmatch-comparison", 1)
    assert document["command"] == command
    assert all(set(case) >= COMPARED_CASE_KEYS for case in document["cases"])
    return document
