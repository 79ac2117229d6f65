"""A real Jupyter kernel shows a run as a table, a chart as a picture, and a report as a link."""

import re
from urllib.parse import unquote

import pytest

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")

CELLS = [
    "import numpy as np, kernelmatch as km",
    "def double(x):\n    return 2 * x\ndef added(x):\n    return x + x",
    "run = km.run(double, inputs=np.ones((8, 8)), rivals=[added], implementations='rivals')\nrun",
    "run.plot()",
    "run.report()",
    "run.report('a <b> & c#')",
]


@pytest.mark.slow
def test_the_outputs_of_a_notebook(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, CELLS)])
    nbclient.execute(notebook, cwd=str(tmp_path), kernel_name="python3")
    table, chart, *links = (cell.outputs[-1].data for cell in notebook.cells[2:])
    assert "<td>numpy/added</td>" in table["text/html"] and chart["image/png"]
    for link in (own["text/html"] for own in links):
        address = re.fullmatch(r'<a href="([^"#]+)" target="_blank">[^<>]+</a>', link)[1]
        assert (tmp_path / unquote(address)).read_text().startswith("<!DOCTYPE html>")
