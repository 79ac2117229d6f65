"""A verdict draws on other sizes, operations and runs, but never pools their samples."""

import dataclasses

import pytest
from made_up_runs import case, made_up_run
from verdict_helpers import (
    NUMPY,
    findings_on,
    on_gpu,
    reason_with,
    verdict_of_run,
    verdicts_of_runs,
)

from kernelmatch.reports.machines import group_by_machine
from kernelmatch.reports.verdict.build import build_verdicts

WIN, TIE, LOSE = 0.5e-3, 0.97e-3, 2e-3


def sweep(gpu_seconds, **options):
    """NumPy takes 4 ms and Numba 1 ms at every size, which are 100x100, 200x200 and so on."""
    cases = []
    for number, seconds in enumerate(gpu_seconds, 1):
        size = f"{number}00x{number}00"
        cases += [case("numpy/plain", roundtrip=4e-3, size=size)]
        cases += [case("numba-cpu/plain", roundtrip=1e-3, size=size)]
        if seconds:
            cases += [case("cupy/plain", roundtrip=seconds, size=size)]
    return made_up_run(reversed(cases), preset="sweep", **options)


@pytest.mark.parametrize(
    ("gpu_seconds", "text"),
    [
        (
            [LOSE, LOSE, WIN, WIN],
            "from 300x300 to the largest measured. The break-even is between 200x200 and 300x300.",
        ),
        ([LOSE, TIE, WIN], "wins at 300x300. The break-even is between 200x200 and 300x300."),
        ([LOSE, None, WIN], "between 100x100 and 300x300"),
        ([LOSE, TIE], "wins at no size measured. The sizes run from 100x100 to 200x200."),
        ([WIN, WIN, None], "wins at every size measured. The sizes run from 100x100 to 200x200."),
        ([LOSE, WIN, WIN, LOSE], "from 200x200 to 300x300. The sizes run from 100x100 to 400x400."),
        ([WIN, LOSE, WIN], "wins at 100x100 and at 300x300. The sizes run from"),
        ([WIN, LOSE], "wins at 100x100. The sizes run from 100x100 to 200x200."),
        ([WIN], "Unknown from one size"),
        ([WIN, None], "Unknown from one size"),
    ],
)
def test_the_break_even_names_only_measured_sizes(gpu_seconds, text):
    assert text in findings_on(verdict_of_run(sweep(gpu_seconds)), "Break-even")


@pytest.mark.parametrize(
    ("last", "text"),
    [(WIN, "from 200x200 to the largest measured."), (LOSE, "from 200x200 to 300x300.")],
)
def test_the_verdict_ends_a_winning_range_only_where_the_gpu_loses_again(last, text):
    verdict = verdict_of_run(sweep([LOSE, WIN, WIN, last]))
    assert reason_with(verdict, f"the GPU wins {text}")


def test_a_size_at_which_the_cpu_was_held_up_is_no_win_for_the_gpu():
    cases = []
    for size, cpu in {"100x100": 1e-4, "200x200": 8e-3, "300x300": 9e-4}.items():
        cases += [case("numba-cpu/plain", roundtrip=cpu, size=size)]
        cases += [case("cupy/plain", roundtrip=2e-3, size=size)]
    verdict = verdict_of_run(made_up_run(cases, preset="sweep"))
    assert "the GPU wins at no size measured" in findings_on(verdict, "Break-even")
    assert "leaves out 200x200" in findings_on(verdict, "Caution")


def test_a_cheaper_operation_on_the_same_inputs_is_set_beside_the_dear_one():
    cases = [
        case("histogram2d/numpy/plain", 0.4, dataset="photo"),
        case("most_saturated/numpy/plain", 2e-3, dataset="photo"),
        case("slope/numpy/plain", 1e-3, dataset="terrain"),
    ]
    dear, cheap, unrelated = verdicts_of_runs(made_up_run(cases))
    assert "histogram2d 400 ms, 200x as long" in findings_on(cheap, "Same inputs")
    assert not findings_on(dear, "Same inputs") and not findings_on(unrelated, "Same inputs")


def test_the_reference_run_gives_the_headline_and_a_later_sweep_the_break_even():
    seconds = {"numpy/plain": 3e-3, "cupy/plain": 1e-3}
    reference = made_up_run([case(c, roundtrip=t, size="200x200") for c, t in seconds.items()])
    (machine,) = group_by_machine([sweep([LOSE, WIN], created="2026-02-01T00:00:00Z"), reference])
    (verdict,) = build_verdicts(machine)
    assert reason_with(verdict, "3.0x as fast as the best CPU code")
    assert reason_with(verdict, "With transfer, the GPU wins at 200x200.")
    assert "between 100x100 and 200x200" in findings_on(verdict, "Break-even")
    assert verdict.operation.history == []


def test_different_cards_are_never_pooled():
    fast = made_up_run([NUMPY, on_gpu(roundtrip=2e-3)], gpu="Fast card")
    slow = made_up_run([NUMPY, on_gpu(roundtrip=90e-3)], gpu="Slow card")
    choices = {
        m.name: build_verdicts(m)[0].answer.kind for m in group_by_machine([fast, slow, fast])
    }
    assert choices == {"Fast card": "gpu", "Slow card": "cpu"}


def test_repeated_runs_make_a_history_and_the_latest_speaks():
    old = made_up_run([NUMPY, on_gpu(roundtrip=2e-3)], created="2026-01-01T00:00:00Z")
    new = made_up_run([NUMPY, on_gpu(roundtrip=8e-3)], created="2026-03-01T00:00:00Z")
    verdict = verdict_of_run(new, old)
    assert reason_with(verdict, "2.0x as fast as NumPy")
    assert [summary.run for summary in verdict.operation.history] == [old, new]

    new.workloads = [dataclasses.replace(new.workloads[0], parameters={"gain": "2"})]
    assert group_by_machine([new, old])[0].operations[0].history == []


def test_an_interrupted_run_is_still_used_for_the_operations_that_it_finished():
    cases = [NUMPY, case("hsv/numpy/plain", 1e-3)]
    cut, whole = made_up_run(cases, complete=False), made_up_run(cases, preset="quick")
    (machine,) = group_by_machine([cut, whole])
    assert [operation.primary.run for operation in machine.operations] == [cut, whole]
    cautions = [findings_on(verdict, "Caution") for verdict in verdicts_of_runs(cut)]
    assert ["interrupted" in caution for caution in cautions] == [False, True]
