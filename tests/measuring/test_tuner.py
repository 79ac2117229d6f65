"""Real searches, on the implementations in tunable.py."""

import json
import logging
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from backend_names import opened
from typer.testing import CliRunner

import kernelmatch as km
from kernelmatch.cli.commands import app
from kernelmatch.results.records import Timing
from kernelmatch.results.runfile import save

pytestmark = pytest.mark.slow

PLUGIN = str(Path(__file__).with_name("tunable.py"))


@pytest.fixture(scope="module", autouse=True)
def log(tmp_path_factory):
    path = tmp_path_factory.mktemp("builds") / "log"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BUILDS", str(path))
        yield path


def builds_since(log):
    """Return the process and the values of each build since the last call."""
    lines = log.read_text().splitlines() if log.exists() else []
    log.write_text("")
    return [tuple(line.split(" ", 1)) for line in lines]


@pytest.fixture(scope="module")
def tuned(log, tmp_path_factory):
    path = tmp_path_factory.mktemp("tuned") / "run.json"
    km.tune(plugins=PLUGIN, implementations=["napping", "fixed"], out=path)
    return path


def by_configuration(run):
    return {case.configuration: case for case in run.cases}


def test_the_best_is_named_with_its_gain_and_ties(tuned):
    run = km.load(tuned)
    best = run.searches[0].best
    (other,) = {"ms=1 twin=False", "ms=1 twin=True"} - {best}
    ms = {best: 1.0, other: 1.05, "ms=9 twin=False": 9.0}

    def timing(configuration):
        scattered = (0.9, 30, 31)
        return Timing(tuple(ms.get(configuration, value) / 1000 for value in scattered))

    run.searches = [replace(run.searches[0], timing=timing(best))]
    run.cases = [
        replace(c, timings={"kernel": timing(c.configuration)}) if c.passed_over else c
        for c in run.cases
    ]
    text = " ".join(run.summary().split())
    assert run.ok
    assert f"Best {best} (" in text
    assert "9.00x as fast as the default, ms=9 twin=False" in text
    assert f"Ties with {other} (1.05 ms) Caution only the best has passed the whole" in text
    assert "all 6 configurations: 6 timed" in text


def test_the_file_names_itself_for_the_next_run_and_holds_no_preview(tuned):
    run = km.load(tuned)
    assert run.workloads[0].invocation.options["from_run"].value == "run.json"
    assert not run.pictures


def test_the_slow_get_few_samples_and_stay_out_of_the_tables(tuned):
    run = km.load(tuned)
    cases = by_configuration(run)
    winner, slow = run.searches[0].timing, cases["ms=30 twin=True"].timings["kernel"]
    assert len(slow.samples) <= 4 < len(winner.samples)
    table = run.summary().partition("Times are medians")[0]
    assert [line.split()[0] for line in table.splitlines() if line.startswith("  numpy/")] == [
        "numpy/napping",
        "numpy/fixed",
    ]
    frame = run.to_frame()
    assert set(frame.configuration) == set(cases)
    assert set(frame[frame.scope == "roundtrip"].configuration) == {"", run.searches[0].best}


def test_the_report_charts_the_search(tuned, tmp_path):
    page = km.load(tuned).report(tmp_path).read_text()
    (chart,) = (tmp_path / "charts").glob("*-tuning.svg")
    assert page.count(f"charts/{chart.name}") == 1
    assert "The best is ms=1" in chart.read_text()
    assert "Tuning twice/numpy/napping" in (tmp_path / "summary.md").read_text()


def elsewhere(path):
    run = km.load(path)
    run.backends = [replace(b, device=replace(b.device, name="Abacus")) for b in run.backends]
    return run


def test_run_from_builds_the_best_and_names_another_device(tuned, log):
    earlier = elsewhere(tuned)
    builds_since(log)
    run = km.verify(plugins=PLUGIN, implementations="napping", from_run=earlier)
    assert [values.split()[0] for _, values in builds_since(log)] == ["1"]
    assert [case.configuration for case in run.cases] == [earlier.searches[0].best]
    assert any("another device, Abacus" in note for note in run.notes)


def test_apply_from_uses_the_best_and_builds_it_once(tuned, log, caplog):
    x = np.ones((4, 4), np.float32)
    builds_since(log)
    with caplog.at_level(logging.INFO, "kernelmatch"):
        assert (km.apply("twice", x, plugins=PLUGIN, from_run=tuned) == 2).all()
        assert "another device" not in caplog.text
        km.apply("twice", x, plugins=PLUGIN, from_run=elsewhere(tuned))
    assert [values.split()[0] for _, values in builds_since(log)] == ["1"]
    assert "twice/numpy/napping (ms=1 " in caplog.text
    assert "another device" in caplog.text


def test_a_chain_takes_its_stages_as_tuned(tuned, caplog):
    chain = {"plugins": PLUGIN, "backends": "numpy"}
    with pytest.raises(
        km.KernelmatchError, match="tune its stages with `kernelmatch tune twice log10"
    ):
        km.tune("twice+log10", **chain)
    timed = km.run("twice+twice", **chain, from_run=tuned, scopes="roundtrip")
    x = np.ones((4, 4), np.float32)
    for run in tuned, timed:
        caplog.clear()
        with caplog.at_level(logging.INFO, "kernelmatch"):
            y = km.apply("twice+twice", x, plugins=PLUGIN, backend="numpy", from_run=run)
        assert (y == 4).all()
        assert caplog.text.count("napping (ms=1 ") == 2


def test_a_configuration_that_has_gone_is_not_used_in_silence(tuned, tmp_path):
    run = km.load(tuned)
    run.cases = [replace(c, configuration=c.configuration.replace("=1 ", "=2 ")) for c in run.cases]
    save(run, tmp_path / "old.json")
    np.save(tmp_path / "x.npy", np.ones((4, 4), np.float32))
    files = ["--input", tmp_path / "x.npy", "--out", tmp_path / "y.npy"]
    arguments = ["apply", "twice", "--plugin", PLUGIN, "--from", tmp_path / "old.json", *files]
    output = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False).output
    assert "no longer offers ms=2" in output
    assert "(ms=9 twin=False)" in output


def test_nothing_wrong_gets_a_time_or_wins():
    run = km.tune(plugins=PLUGIN, implementations="faulty")
    cases = by_configuration(run)
    assert {name[6:]: case.status for name, case in cases.items()} == {
        "none": "ok",
        "slower": "ok",
        "tail": "wrong",
        "big": "wrong",
        "tired": "wrong",
        "crash": "failed",
    }
    assert "after many calls" in cases["fault=tired"].reason
    assert {name for name, case in cases.items() if case.timings} == {"fault=none", "fault=slower"}
    assert run.searches[0].best == "fault=none"
    assert not run.ok


def test_those_that_cannot_run_are_skipped_in_the_same_worker(log, monkeypatch):
    opened("pyopencl")
    monkeypatch.setattr("kernelmatch.measuring.tuning.compile_pool.core_count", lambda: 1)
    builds_since(log)
    run = km.tune(plugins=PLUGIN, implementations="launched")
    cases = by_configuration(run)
    assert len({process for process, _ in builds_since(log)}) == 1
    assert "INVALID_WORK" in cases[f"group={1 << 24} by=2"].reason
    assert cases["group=8 by=?"].status == "failed"
    assert cases["group=8 by=no"].status == "unavailable"
    assert run.ok
    assert run.searches[0].best == "group=8 by=2"
    assert f"the default, group={1 << 24} by=2, has no time" in run.summary()


def test_an_interrupted_search_keeps_what_it_measured_and_resumes(tmp_path):
    path = tmp_path / "run.json"
    arguments = ["tune", "--plugin", PLUGIN, "--implementation", "endless", "--out", path]
    with subprocess.Popen(
        [sys.executable, "-m", "kernelmatch", *arguments],
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        while process.poll() is None and not (
            path.exists() and json.loads(path.read_text())["cases"]
        ):
            time.sleep(0.1)
        process.terminate()  # As Ctrl-C, which a background job would ignore.
        assert f"To resume, repeat the command with --out {path}" in process.communicate()[1]
    run = km.load(path)
    assert (process.returncode, run.complete) == (130, False)
    assert all(case.timings for case in run.cases)
    text = " ".join(run.summary().split())
    assert f"a sample, {len(run.cases)} of 1,000,000 configurations" in text
    assert "not fully verified" in text
    with pytest.raises(km.KernelmatchError, match="interrupted before it chose"):
        km.run(plugins=PLUGIN, from_run=path)

    resumed = km.tune(plugins=PLUGIN, implementations="endless", budget=0.001, out=path)
    assert resumed.searches[0].best
    assert by_configuration(resumed).keys() == by_configuration(run).keys()


def interrupted(tuned, path, tried):
    """Save the run as it was when only these configurations had been tried."""
    run = km.load(tuned)
    run.complete, run.searches = False, [replace(run.searches[0], best="", timing=None)]
    run.cases = [replace(c, passed_over=True) for c in run.cases if c.configuration in tried]
    save(run, path)
    return run


def test_a_resumed_search_tries_the_rest_and_times_its_shortlist_again(tuned, log, tmp_path):
    slow = {"ms=30 twin=True", "ms=30 twin=False"}
    earlier = interrupted(tuned, tmp_path / "run.json", slow | {"ms=1 twin=True"})
    for case in earlier.cases:  # The shortlist must not depend on how busy the machine was.
        case.timings["kernel"] = Timing((1.0 if case.configuration in slow else 1e-6,) * 3)
    save(earlier, tmp_path / "run.json")
    builds_since(log)
    run = km.tune(plugins=PLUGIN, implementations="napping", out=tmp_path / "run.json")
    assert {values for _, values in builds_since(log)} == {"9 False", "9 True", "1 False", "1 True"}
    assert len(km.load(tmp_path / "run.json").cases) == 6
    assert any("resumed after 3 configurations" in note for note in run.notes)


@pytest.mark.parametrize("change", ["code", "device"])
def test_a_search_of_something_else_is_not_resumed(change, tuned, log, tmp_path):
    run = interrupted(tuned, path := tmp_path / "run.json", {"ms=30 twin=True"})
    if change == "code":
        run.implementations = [replace(record, hash="other") for record in run.implementations]
    save(elsewhere(path) if change == "device" else run, path)
    builds_since(log)
    run = km.tune(plugins=PLUGIN, implementations="napping", out=path)
    assert "30 True" in {values for _, values in builds_since(log)}
    assert any("begun again" in note for note in run.notes)


def test_what_cannot_be_tuned_is_explained():
    with pytest.raises(km.KernelmatchError, match=r"nothing to tune.*twice declares tune="):
        km.tune(plugins=PLUGIN, implementations="fixed")
    with pytest.raises(km.KernelmatchError, match="budget of 0 s"):
        km.tune(plugins=PLUGIN, budget=0)
    with pytest.raises(km.KernelmatchError, match="budget of '5s' is not a number"):
        km.tune(plugins=PLUGIN, budget="5s")
