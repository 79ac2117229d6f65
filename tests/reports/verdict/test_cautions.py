"""A verdict gives every reason to doubt it, and never recommends wrong code."""

import dataclasses

import pytest
from made_up_runs import CHAIN, case, chain_run, made_up_run, timing
from verdict_helpers import (
    NUMBA,
    NUMPY,
    findings_on,
    lines_of,
    on_gpu,
    verdict_of,
    verdict_of_run,
)

from kernelmatch.reports.machines import group_by_machine
from kernelmatch.reports.verdict.build import build_verdicts
from kernelmatch.results.records import NOT_TIMED


def test_code_that_is_wrong_at_another_size_is_not_recommended():
    wrong = case("cupy/tuned", status="wrong", size="33x33")
    verdict = verdict_of(NUMPY, on_gpu(roundtrip=1e-3), on_gpu("cupy/plain", roundtrip=4e-3), wrong)
    assert verdict.answer.text == "Use the GPU, with cupy/plain: 4.0x as fast as NumPy."
    assert verdict.caution == "Caution: cupy/tuned was wrong."
    assert "Wrong on at least one input: cupy/tuned" in findings_on(verdict, "Caution")


@pytest.mark.parametrize("is_fixed", [False, True])
def test_code_that_another_run_found_wrong_is_not_recommended(is_fixed):
    wrong = [case("cupy/tuned", status="wrong")]
    old = made_up_run(wrong, created="2025-01-01T00:00:00Z", lines={"cupy/tuned": 10 + is_fixed})
    new = made_up_run([NUMPY, on_gpu(roundtrip=1e-3), on_gpu("cupy/plain", roundtrip=4e-3)])
    verdict = verdict_of_run(old, new)
    assert ("cupy/tuned" in verdict.answer.text) == is_fixed
    assert verdict.caution == ("" if is_fixed else "Caution: cupy/tuned was wrong.")


def test_doubts_about_the_winner_are_in_the_verdict():
    shared = on_gpu(kernel=timing(40e-6, flags=("shared_gpu",)))
    caution = findings_on(verdict_of(NUMPY, shared, complete=False), "Caution")
    assert "interrupted" in caution and '"shared GPU" flag on cupy/tuned' in caution


def test_a_flag_on_numpys_time_is_a_caution():
    noisy = case("numpy/plain", timing(3e-3, flags=("noisy",)))
    verdict = verdict_of(noisy, case("numba-cpu/ported", 1e-4), gpu=None)
    assert verdict.caution == 'Caution: "noisy" flag on numpy/plain.'


def test_work_that_was_not_timed_is_in_the_verdict():
    run = made_up_run([NUMPY, on_gpu()])
    notes = ("tiled", f"hsv made the inputs, and is {NOT_TIMED}")
    run.workloads = [dataclasses.replace(run.workloads[0], notes=notes)]
    verdict = verdict_of_run(run)
    assert verdict.caution == "Caution: hsv made the inputs, and is not timed."


def test_a_thread_limit_is_shown_and_makes_another_machine():
    whole, limited = (made_up_run([NUMPY, NUMBA, on_gpu()]) for _ in range(2))
    limited.environment = dataclasses.replace(limited.environment, thread_limit=4)
    first, second = group_by_machine([whole, limited])
    assert (
        "4 of 16 cores" in second.name and "--threads" not in lines_of(build_verdicts(first)[0])[0]
    )
    (verdict,) = build_verdicts(second)
    assert verdict.headline.startswith("log10, --threads 4: ")
    assert verdict.caution == "Caution: numba-cpu/plain used more than 4 threads."


def test_one_short_line_keeps_every_caution():
    run = chain_run(complete=False)
    flagged = timing(0.067, flags=("noisy", "throttled", "shared_gpu"))
    for chained in run.cases:
        if "upload" in chained.timings:
            chained.timings["roundtrip_staged"] = flagged
    where = {"dataset": "lights", "size": "4096x4096"}
    run.cases += [case(f"{CHAIN}/opencv/{s}", status=s, **where) for s in ("wrong", "failed")]
    run.workloads = [dataclasses.replace(run.workloads[0], cautions=("All is zero.",))]
    verdict = verdict_of_run(run)
    assert max(map(len, lines_of(verdict))) <= 100
    assert verdict.caution == (
        "Caution: 1 wrong, 1 failed, weak test, interrupted, noisy, throttled, shared GPU."
    )
    assert verdict.answer.kind == "undecided"
