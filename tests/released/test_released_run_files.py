"""Run files that the release wrote give the same table in `km.load`, `export` and `report`."""

import json

import pandas as pd
import pytest
from as_released import (
    COLUMNS,
    ONE_SIZE,
    TWO_SIZES,
    assert_report_in,
    frozen_cells,
    in_process,
    read_json,
    released_cells,
    words,
)
from real_command import kernelmatch

import kernelmatch as km

NUMBERS = {"samples": "Int64", "threads": "Int64"} | dict.fromkeys(
    words("median_s low_s high_s spread speedup gb_per_s ceiling_share"), "float64"
)


@pytest.mark.parametrize("path", [ONE_SIZE, TWO_SIZES], ids=lambda path: path.stem)
def test_load_gives_the_released_frame(path):
    run = km.load(path=str(path))
    assert isinstance(run, km.Run)
    assert run.ok is False
    text = [name for name in COLUMNS if name not in NUMBERS]
    wanted = pd.read_csv(path.with_suffix(".csv"), dtype=NUMBERS | dict.fromkeys(text, str))
    wanted[text] = wanted[text].fillna("")
    # The CSV has six digits.
    pd.testing.assert_frame_equal(run.to_frame().iloc[:, : len(COLUMNS)], wanted, rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    ("statuses", "ok"),
    [("ok unavailable", True), ("unavailable", False), ("ok wrong", False), ("ok failed", False)],
)
def test_ok_means_that_something_ran_and_nothing_went_wrong(statuses, ok, tmp_path):
    document = read_json(ONE_SIZE)
    document["cases"] = [case for case in document["cases"] if case["status"] in words(statuses)]
    (tmp_path / "run.json").write_text(json.dumps(document))
    assert km.load(tmp_path / "run.json").ok is ok


@pytest.mark.parametrize(("path", "flags"), [(ONE_SIZE, ["--format", "csv"]), (TWO_SIZES, [])])
def test_export_gives_the_released_csv(path, flags, tmp_path):
    done = in_process("export", path, *flags, cwd=tmp_path)
    assert done.exit_code == 0
    assert released_cells(done.stdout) == frozen_cells(path)


def test_report_takes_several_runs(tmp_path):
    assert in_process("report", ONE_SIZE, TWO_SIZES, "--out", "r", cwd=tmp_path).exit_code == 0
    assert_report_in(tmp_path / "r")
    rows = released_cells((tmp_path / "r/results.csv").read_text(encoding="utf-8"))[1:]
    assert sorted(rows) == sorted(frozen_cells(ONE_SIZE)[1:] + frozen_cells(TWO_SIZES)[1:])


@pytest.mark.slow
def test_a_file_that_is_no_run_is_bad_input(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    for name in ("other.json", "absent.json"):
        with pytest.raises(km.KernelmatchError):
            km.load(tmp_path / name)
    assert kernelmatch("export", "other.json", cwd=tmp_path).returncode == 2
