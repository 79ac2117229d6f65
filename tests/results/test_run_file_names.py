"""Runs never share a default file name."""

from contextlib import ExitStack
from datetime import datetime
from types import SimpleNamespace

from kernelmatch.results import file_names


def test_runs_that_begin_in_one_second_get_a_file_each(tmp_path, monkeypatch):
    monkeypatch.setattr(file_names, "datetime", SimpleNamespace(now=lambda: datetime(2030, 1, 2)))
    folder = tmp_path / "results"
    with file_names.reserve_run_path(folder) as finished:
        finished.touch()
    with ExitStack() as running:
        paths = [running.enter_context(file_names.reserve_run_path(folder)) for _ in range(3)]
    assert len({finished, *paths}) == 4
    assert list(folder.iterdir()) == [finished]
