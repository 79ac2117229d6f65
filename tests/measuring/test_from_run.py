"""What `--from` and the chart make of a search, on made-up runs."""

import math
from dataclasses import replace

import numpy as np
import pytest
from made_up_runs import case, made_up_run

import kernelmatch as km
from kernelmatch.api import Runs
from kernelmatch.reports.charts.tuning import tuning_chart
from kernelmatch.reports.searches import summarise_searches
from kernelmatch.results.records import SearchRecord
from kernelmatch.results.tuned_configurations import (
    configuration_mismatch_notes,
    tuned_configurations_of,
)


@pytest.fixture
def run():
    cases = [
        case("numpy/plain", kernel=110e-6, configuration="rows=1", passed_over=True),
        case("numpy/plain", status="wrong", configuration="rows=2", passed_over=True),
        case("numpy/plain", 108e-6, configuration="rows=4"),
    ]
    run = made_up_run(cases, searches=[SearchRecord(cases[0].id, cases[0].workload_id, "rows=4")])
    space = (("rows", ("1", "2", "4")),)
    run.implementations = [replace(run.implementations[0], space=space, configuration="rows=1")]
    return run


def test_from_names_what_is_not_as_it_was_tuned(run):
    (tuned,) = run.implementations

    def notes(*implementations, sizes=("1024x1024",)):
        return " ".join(
            configuration_mismatch_notes(tuned_configurations_of(run), implementations, sizes)
        )

    untuned = replace(tuned, backend="cupy")
    fixed = replace(untuned, space=(), configuration="")
    chain = replace(fixed, operation="hsv+log10", parts=(untuned.id._replace(configuration="a=1"),))
    assert not notes(tuned, fixed)
    assert "no configuration for log10/cupy/plain, so" in notes(tuned, untuned)
    assert "no configuration for log10/cupy/plain, so" in notes(chain)
    assert "log10/numpy/plain changed after" in notes(replace(tuned, hash="edited"))
    assert "at 1024x1024, which may not suit 8x8;" in notes(tuned, sizes=["8x8", "1024x1024"])
    assert not list(configuration_mismatch_notes((), [untuned], ["8x8"]))


@pytest.mark.parametrize("use", [km.run, lambda *op, **o: km.apply(*op, np.ones((2, 2)), **o)])
def test_from_explains_what_it_cannot_use(run, use, tmp_path):
    with pytest.raises(km.KernelmatchError, match=r"choose from runs\['left'\]"):
        use("log10", from_run=Runs({"left": run}, []))
    (tmp_path / "left.json").touch()
    with pytest.raises(km.KernelmatchError, match=r"not a folder; choose from .*left\.json"):
        use("log10", from_run=tmp_path)
    run.complete, run.cases, run.searches = (
        False,
        run.cases[:2],
        [replace(run.searches[0], best="")],
    )
    with pytest.raises(km.KernelmatchError, match=r"interrupted.*--budget"):
        use("log10", from_run=run)


def test_a_search_does_not_take_an_earlier_choice_for_the_default(run):
    with pytest.raises(TypeError, match="give from_run to run or apply"):
        km.tune("log10", from_run=run)


def test_the_chart_has_a_scale_and_no_time_for_a_wrong_value(run):
    (panel,) = (axes for axes in tuning_chart(*summarise_searches(run)).axes if axes.lines)
    (line,) = (line for line in panel.lines if line.get_linestyle() == "-")
    assert [math.isnan(y) for y in line.get_ydata()] == [False, True, False]
    assert len(panel.get_yticks()) >= 2
