"""Verdicts on made-up runs whose right answers are known."""

import dataclasses

import pytest
from made_up_runs import case, made_up_run, timing

from kernelmatch.reports.machines import machines_of
from kernelmatch.reports.verdict import verdicts_of

NUMPY = case("numpy/plain", 16e-3)
NUMBA = case("numba-cpu/plain", 8e-3)


def on_gpu(name="cupy/tuned", **seconds):
    defaults = {"kernel": 40e-6, "resident": 50e-6, "roundtrip": 20e-3, "roundtrip_pinned": 4e-3}
    return case(name, **defaults | seconds)


def verdict_of(*cases, **options):
    return verdicts_of(machines_of([made_up_run(cases, **options)])[0])[0]


def said(verdict, topic):
    return " ".join(text for about, text in verdict.findings if about == topic)


@pytest.mark.parametrize(
    ("gpu", "choice", "text"),
    [
        (
            on_gpu(roundtrip=2e-3),
            "gpu",
            "Use the GPU: cupy/tuned beats the best CPU time 4.0x, transfer included.",
        ),
        (
            on_gpu(),
            "depends",
            "Stay on the CPU unless you pin memory (2.0x) or keep the data on the GPU (160x).",
        ),
        (
            on_gpu(roundtrip=7.5e-3, roundtrip_pinned=7.5e-3),
            "depends",
            "Stay on the CPU unless you keep the data on the GPU (160x).",
        ),
        (
            on_gpu(kernel=10e-3, resident=10e-3, roundtrip_pinned=14e-3),
            "cpu",
            "Stay on the CPU: numba-cpu/plain (16 threads) beats the GPU even on resident data.",
        ),
        (
            on_gpu(kernel=1e-3, resident=8.1e-3, roundtrip_pinned=14e-3),
            "cpu",
            "Stay on the CPU: numba-cpu/plain (16 threads) ties with the GPU even on "
            "resident data.",
        ),
    ],
)
def test_the_answer_is_judged_against_the_best_cpu_code(gpu, choice, text):
    answer = verdict_of(NUMPY, NUMBA, gpu).answer
    assert (answer.choice, answer.text) == (choice, text)


def test_each_winner_is_compared_with_numpy_and_the_other_side():
    verdict = verdict_of(NUMPY, NUMBA, on_gpu())
    assert said(verdict, "Without transfer").startswith(
        "cupy/tuned, 40.0 µs: 400x as fast as NumPy (16.0 ms) and 200x as fast as the best CPU "
        "code (numba-cpu/plain, 16 threads, 8.00 ms)."
    )
    assert said(verdict, "With transfer").startswith("The CPU wins. numba-cpu/plain (16 threads)")
    assert "2.5x as fast as the best GPU code" in said(verdict, "With transfer")
    assert "4.0x as fast as NumPy" in said(verdict, "Pinned memory")


@pytest.mark.parametrize(
    ("scope", "topic", "rival", "is_tie"),
    [
        ("kernel", "Without transfer", timing(41e-6), True),
        ("kernel", "Without transfer", timing(43e-6), False),
        ("kernel", "Without transfer", timing(50e-6, noise=0.3), True),
        ("roundtrip_pinned", "Pinned memory", timing(4.3e-3), True),
        ("roundtrip_pinned", "Pinned memory", timing(4.6e-3), False),
    ],
)
def test_ties_have_a_wider_floor_on_the_host_clock(scope, topic, rival, is_tie):
    verdict = verdict_of(NUMPY, on_gpu(), on_gpu("pycuda/tuned", **{scope: rival}))
    assert ("Tied with pycuda/tuned" in said(verdict, topic)) == is_tie


def test_opencl_on_a_cpu_is_never_called_a_gpu():
    verdict = verdict_of(NUMPY, NUMBA, case("pyopencl/tuned", 2e-3), gpu=None, cores=2)
    assert verdict.answer.text == (
        "No GPU was timed; pyopencl/tuned (CPU, 2 threads) is fastest, 8.0x as fast as NumPy."
    )
    assert not said(verdict, "Break-even")


def test_nothing_is_recommended_when_all_are_wrong():
    verdict = verdict_of(case("numpy/plain", status="wrong"), case("cupy/plain", status="failed"))
    assert verdict.answer.choice == "broken"
    assert "nothing to recommend" in verdict.answer.text
    assert {topic for topic, _ in verdict.findings} == {"Caution"}


def test_a_wrong_gpu_is_not_mistaken_for_an_absent_one():
    verdict = verdict_of(NUMPY, NUMBA, case("cupy/plain", status="wrong"))
    assert verdict.answer.text.startswith("No GPU code passed")


def test_code_that_is_wrong_at_another_size_is_not_recommended():
    wrong = case("cupy/tuned", status="wrong", size="33x33")
    verdict = verdict_of(NUMPY, on_gpu(roundtrip=1e-3), on_gpu("cupy/plain", roundtrip=4e-3), wrong)
    assert "cupy/plain beats the best CPU time 4.0x" in verdict.answer.text
    assert "Wrong on at least one input: cupy/tuned" in said(verdict, "Caution")


def test_missing_sides_and_scopes_leave_the_question_open():
    assert verdict_of(on_gpu()).answer.text.startswith("No CPU time to compare with")
    answer = verdict_of(case("numpy/plain", kernel=1e-3), case("cupy/plain", kernel=1e-5)).answer
    assert (answer.choice, answer.text[:25]) == ("open", "Transfer was not measured")


def test_calls_that_pay_for_the_transfer_and_the_compile():
    # A call saves 7.95 ms. The copies cost 19.95 ms and the compile 800 ms.
    verdict = verdict_of(NUMPY, NUMBA, on_gpu(first_call=0.80005))
    assert said(verdict, "Transfer cost").startswith("3 calls on resident data")
    assert "800 ms to compile" in said(verdict, "Compile cost")
    assert "101 calls" in said(verdict, "Compile cost")
    assert not said(verdict_of(NUMPY, NUMBA, on_gpu(roundtrip=2e-3)), "Transfer cost")


@pytest.mark.parametrize(
    ("seconds", "cause"),
    [
        ({"kernel": 4e-6, "resident": 20e-6}, "Launch cost"),
        ({"kernel": 90e-6, "resident": 100e-6}, "Memory bandwidth"),
        ({"kernel": 900e-6, "resident": 910e-6}, "Arithmetic or the access pattern"),
    ],
)
def test_what_limits_the_winner(seconds, cause):
    # At this rate a copy takes 84 µs.
    limit = said(verdict_of(NUMPY, on_gpu(**seconds), copy_rate=1e11), "Limited by")
    assert limit.startswith(cause)
    assert "With transfer, the bus" in limit


def test_a_ceiling_that_was_beaten_explains_nothing():
    beyond = case("numpy/plain", kernel=timing(1e-5, flags=("beyond_ceiling",)))
    assert not said(verdict_of(beyond), "Limited by")
    assert said(verdict_of(case("numpy/plain", kernel=2e-4)), "Limited by")


def test_the_bus_is_not_blamed_for_a_slow_kernel():
    slow = on_gpu(kernel=10e-3, resident=10e-3, roundtrip=12e-3)
    assert "bus" not in said(verdict_of(NUMPY, slow), "Limited by")


def test_much_shorter_code_that_ties_is_pointed_out():
    rivals = on_gpu(roundtrip=2e-3), on_gpu("cupy/library", roundtrip=2.1e-3)
    verdict = verdict_of(NUMPY, *rivals, lines={"cupy/tuned": 40, "cupy/library": 3})
    assert "cupy/library ties with cupy/tuned with transfer, in 3 lines against 40" in said(
        verdict, "Effort"
    )


def test_a_cheaper_operation_on_the_same_inputs_is_set_beside_the_dear_one():
    cases = [
        case("histogram2d/numpy/plain", 0.4, dataset="photo"),
        case("most_saturated/numpy/plain", 2e-3, dataset="photo"),
        case("slope/numpy/plain", 1e-3, dataset="terrain"),
    ]
    dear, cheap, unrelated = verdicts_of(machines_of([made_up_run(cases)])[0])
    assert "histogram2d 400 ms, 200x as long" in said(cheap, "Same inputs")
    assert not said(dear, "Same inputs") and not said(unrelated, "Same inputs")


def test_doubts_about_the_winner_are_in_the_verdict():
    shared = on_gpu(kernel=timing(40e-6, flags=("shared_gpu",)))
    caution = said(verdict_of(NUMPY, shared, complete=False), "Caution")
    assert "interrupted" in caution and '"shared GPU": cupy/tuned' in caution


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


WIN, TIE, LOSE = 0.5e-3, 0.97e-3, 2e-3


@pytest.mark.parametrize(
    ("gpu_seconds", "text"),
    [
        (
            [LOSE, LOSE, WIN, WIN],
            "between 200x200 and 300x300: the GPU wins from 300x300 to 400x400",
        ),
        ([LOSE, TIE, WIN], "between 200x200 and 300x300: the GPU wins at 300x300"),
        ([LOSE, None, WIN], "between 100x100 and 300x300"),
        ([LOSE, TIE], "not within the sizes measured (100x100 to 200x200): the GPU wins at none"),
        (
            [WIN, WIN, None],
            "not within the sizes measured (100x100 to 200x200): the GPU wins at each",
        ),
        ([LOSE, WIN, WIN, LOSE], "wins from 200x200 to 300x300, but not at 100x100 or at 400x400"),
        ([WIN, LOSE, WIN], "no single size: the GPU wins at 100x100 and at 300x300"),
        ([WIN, LOSE], "no single size: the GPU wins at 100x100, but not at 200x200"),
        ([WIN], "Unknown from one size"),
        ([WIN, None], "Unknown from one size"),
    ],
)
def test_break_even(gpu_seconds, text):
    (verdict,) = verdicts_of(machines_of([sweep(gpu_seconds)])[0])
    assert text in said(verdict, "Break-even")


def test_a_size_at_which_the_cpu_was_held_up_is_no_win_for_the_gpu():
    cases = []
    for size, cpu in {"100x100": 1e-4, "200x200": 8e-3, "300x300": 9e-4}.items():
        cases += [case("numba-cpu/plain", roundtrip=cpu, size=size)]
        cases += [case("cupy/plain", roundtrip=2e-3, size=size)]
    (verdict,) = verdicts_of(machines_of([made_up_run(cases, preset="sweep")])[0])
    assert "the GPU wins at none" in said(verdict, "Break-even")
    assert "leaves out 200x200" in said(verdict, "Caution")


def test_the_reference_run_gives_the_headline_and_a_later_sweep_the_break_even():
    seconds = {"numpy/plain": 3e-3, "cupy/plain": 1e-3}
    reference = made_up_run([case(c, roundtrip=t, size="200x200") for c, t in seconds.items()])
    (machine,) = machines_of([sweep([LOSE, WIN], created="2026-02-01T00:00:00Z"), reference])
    (verdict,) = verdicts_of(machine)
    assert "beats the best CPU time 3.0x" in verdict.answer.text
    assert "between 100x100 and 200x200" in said(verdict, "Break-even")
    assert verdict.study.repeats == []


def test_different_cards_are_never_pooled():
    fast = made_up_run([NUMPY, on_gpu(roundtrip=2e-3)], gpu="Fast card")
    slow = made_up_run([NUMPY, on_gpu(roundtrip=90e-3)], gpu="Slow card")
    choices = {m.name: verdicts_of(m)[0].answer.choice for m in machines_of([fast, slow, fast])}
    assert choices == {"Fast card": "gpu", "Slow card": "depends"}


def test_repeated_runs_make_a_history_and_the_latest_speaks():
    old = made_up_run([NUMPY, on_gpu(roundtrip=2e-3)], created="2026-01-01T00:00:00Z")
    new = made_up_run([NUMPY, on_gpu(roundtrip=8e-3)], created="2026-03-01T00:00:00Z")
    (verdict,) = verdicts_of(machines_of([new, old])[0])
    assert "2.0x" in verdict.answer.text
    assert [contest.run for contest in verdict.study.repeats] == [old, new]

    new.workloads = [dataclasses.replace(new.workloads[0], parameters={"gain": "2"})]
    assert machines_of([new, old])[0].studies[0].repeats == []
