"""A plug-in's neighbours are its own, whatever this process has loaded before."""

import sys

import numpy as np
import pytest

import kernelmatch as km
from kernelmatch.plugins.loader import load_module


@pytest.mark.slow
def test_a_worker_does_not_take_the_neighbour_of_an_earlier_plugin(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name, helper in ("earlier", "raise RuntimeError"), ("later", "GAIN = 2"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "neighbour.py").write_text(helper)
    (tmp_path / "earlier/mine.py").write_text("")
    (tmp_path / "later/mine.py").write_text("from neighbour import GAIN\ndef f(x): return GAIN * x")
    load_module(tmp_path / "earlier/mine.py")
    run = km.verify(f"{tmp_path}/later/mine.py:f", inputs=np.arange(9.0), backends="numpy")
    assert [case.status for case in run.cases] == ["ok"]
