"""`compare` judges stored runs with an allowance for drift, and only like with like."""

import dataclasses
import json

import pytest
from made_up_runs import case, made_up_run, timing
from real_command import kernelmatch
from rich.console import Console

from kernelmatch.cli.compare import check_output_paths
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.regression.compare_runs import compare_runs
from kernelmatch.regression.output import conclusion, print_comparison, to_markdown
from kernelmatch.regression.thresholds import Thresholds
from kernelmatch.results.runfile import save


def run(name="cupy/plain", *, machine=None, **fields):
    return made_up_run([case(name, **fields)], **(machine or {}))


def compared(old, new, force=False):
    return compare_runs(old, new, ("old", "new"), Thresholds(), force)


def verdicts(old, new, force=False):
    return [finding.verdict for finding in compared(old, new, force).findings]


@pytest.mark.parametrize(
    ("scope", "ratio", "verdict"),
    [
        ("kernel", 1.0, "same"),
        ("kernel", 1.1, "slower"),
        ("kernel", 0.9, "faster"),
        ("roundtrip", 1.03, "same"),
        ("roundtrip", 1.1, "inconclusive"),
        ("roundtrip", 1.3, "slower"),
        ("first_call", 1.3, "inconclusive"),
    ],
)
def test_the_host_clock_is_allowed_more_drift_than_the_devices(scope, ratio, verdict):
    assert verdicts(run(**{scope: 1.0}), run(**{scope: ratio})) == [verdict]


def test_whatever_makes_a_kernel_time_less_sure_widens_its_interval():
    old = run(kernel=1.0)
    for new in (
        run(kernel=timing(1.1, flags=("shared_gpu",))),
        run(kernel=timing(1.1, noise=0.3)),
        run(kernel=1.1, machine={"copy_rate": 2e12}),
    ):
        assert verdicts(old, new) == ["inconclusive"]
    cpu = [run("numpy/plain", kernel=seconds) for seconds in (1.0, 1.1)]
    assert verdicts(*cpu) == ["inconclusive"]


def test_runs_with_different_thread_limits_are_not_compared():
    old, new = run(roundtrip_staged=1.0), run(roundtrip_staged=2.0)
    new.environment = dataclasses.replace(new.environment, thread_limit=2)
    (finding,) = compared(old, new).findings
    assert finding.verdict == "skipped"
    assert "--threads limit differs (none, then 2)" in finding.reason
    assert any("--threads" in note for note in compared(old, new, force=True).notes)


def with_workload(changed, **fields):
    changed.workloads = [dataclasses.replace(changed.workloads[0], **fields)]
    return changed


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (run(kernel=2.0, machine={"gpu": "Other"}), "device differs"),
        (with_workload(run(kernel=2.0), inputs=()), "inputs of log10 differ"),
        (with_workload(run(kernel=2.0), parameters={"dx": "2"}), "parameters of log10 differ"),
    ],
)
def test_unlike_runs_are_judged_only_by_force(new, words):
    refused, forced = (compared(run(kernel=1.0), new, force) for force in (False, True))
    assert (refused.outcome, forced.outcome) == ("error", "failed")
    assert words in refused.findings[0].reason
    assert any(words in note for note in forced.notes)


def test_a_wrong_result_fails_on_any_device():
    new = run(status="wrong", machine={"gpu": "Other"})
    assert verdicts(run(kernel=1.0), new) == ["broken"]


def test_a_lost_driver_fails_and_other_cases_are_listed():
    old = made_up_run([case("cupy/plain", 1.0), case("numpy/gone", 1.0)])
    new = made_up_run([case("cupy/plain", status="unavailable"), case("numpy/new", 1.0)], gpu=None)
    assert verdicts(old, new) == ["broken", "added", "removed"]


def test_runs_without_times_compare_nothing():
    assert compared(run(), run()).outcome == "error"


@pytest.mark.parametrize("side", [0, 1])
def test_an_interrupted_run_cannot_pass_but_can_fail(side):
    runs = [run(kernel=1.0), run(kernel=1.0)]
    runs[side].complete = False
    result = compared(*runs)
    assert result.outcome == "error"
    assert "Passed" not in to_markdown(result)
    assert f"Error: {('old', 'new')[side]} was interrupted" in to_markdown(result)
    runs[1].cases = run(kernel=2.0).cases
    assert compared(*runs).outcome == "failed"


def test_users_text_stays_text():
    name = "numpy/[red]a|<b>\x1b[2J"
    result = compared(run(name, kernel=1.0), run(name, kernel=2.0))
    console = Console(record=True, width=120)
    print_comparison(result, console)
    assert r"[red]a|<b>\x1b[2J" in console.export_text()
    assert r"\[red\]a\|&lt;b&gt;" in to_markdown(result)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seconds", "status", "words"), [(1.1, 0, "Warning: noise"), (2.0, 1, "Failed: 1 slower.")]
)
def test_the_command(tmp_path, seconds, status, words):
    for name, call in (("old.json", 1.0), ("new.json", seconds)):
        save(run("numpy/plain", call=call), tmp_path / name)
    done = kernelmatch("compare", "old.json", "new.json", "--json", "out.json", cwd=tmp_path)
    assert done.returncode == status
    assert words in done.stdout
    assert "weaker evidence" in done.stdout
    cases = json.loads((tmp_path / "out.json").read_text())["cases"]
    assert [row["ratio"] for row in cases] == pytest.approx([seconds] * 5)


@pytest.mark.parametrize("target", ["old.json", "notes.txt", ".", "notes.txt/out.json"])
def test_an_output_never_replaces_other_work(tmp_path, target):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(KernelmatchError, match="--json"):
        check_output_paths(None, tmp_path / target, tmp_path / "old.json")


TIMED = case("numba-cpu/as_is", kernel=1.0)
WRONG_ROUTE = case("numba-cpu/as_is", status="wrong", automatic=True)


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        ([TIMED], [], "passed"),
        ([TIMED, case("numba-cpu/as_is", kernel=1.0, size="8x8")], [TIMED], "error"),
        ([case("numba-cpu/as_is", kernel=1.0, roundtrip=1.0)], [TIMED], "error"),
        ([TIMED], [case("numba-cpu/as_is", kernel=1.0, roundtrip=1.0)], "passed"),
        ([TIMED], [case("numba-cpu/as_is")], "error"),
        ([case("numba-cpu/as_is")], [TIMED], "passed"),
        ([TIMED], [WRONG_ROUTE], "error"),
        ([case("numba-cpu/as_is", status="unavailable")], [WRONG_ROUTE], "passed"),
        ([], [WRONG_ROUTE], "passed"),
    ],
)
def test_only_what_the_old_run_timed_must_be_compared(old, new, outcome):
    runs = (made_up_run([case("numpy/plain", kernel=1.0), *cases]) for cases in (old, new))
    result = compared(*runs)
    assert result.outcome == outcome
    assert ("log10/numba-cpu/as_is" in conclusion(result)) == (outcome == "error")


def test_stored_runs_on_another_card_do_not_pass_by_their_cpu_cases():
    cases = [case("numpy/plain", kernel=1.0), case("cupy/plain", kernel=1.0)]
    runs = made_up_run(cases), made_up_run(cases, gpu="Other")
    outcomes = [compared(*runs, force).outcome for force in (False, True)]
    assert outcomes == ["error", "passed"]
