"""Verdicts on made-up runs whose right answers are known."""

import dataclasses
from pathlib import Path

import pytest
from made_up_runs import CHAIN, GPU, case, chain_run, made_up_run, timing, with_job

from kernelmatch.reports.machines import group_by_machine
from kernelmatch.reports.verdict.build import build_verdicts
from kernelmatch.results.records import NOT_TIMED, CommandRecord
from kernelmatch.results.runfile import load

NUMPY = case("numpy/plain", 16e-3)
NUMBA = case("numba-cpu/plain", 8e-3)


def on_gpu(name="cupy/tuned", **seconds):
    defaults = {"kernel": 40e-6, "resident": 50e-6, "roundtrip": 20e-3, "roundtrip_pinned": 4e-3}
    return case(name, **defaults | seconds)


def verdict_of(*cases, **options):
    return build_verdicts(group_by_machine([made_up_run(cases, **options)])[0])[0]


def said(verdict, topic):
    return " ".join(text for about, text in verdict.findings if about == topic)


def lines(verdict):
    return [verdict.headline, *verdict.reasons]


def line(verdict, words):
    (found,) = (each for each in verdict.reasons if words in each)
    return found


USE = "Use the GPU, with cupy/tuned"
STAY = "Stay on the CPU, with numba-cpu/plain (16 threads): 2.0x as fast as NumPy."


def test_a_verdict_leads_with_the_call_and_says_how_the_gpu_could_win():
    assert lines(verdict_of(NUMPY, NUMBA, on_gpu(roundtrip=10e-3, roundtrip_pinned=9e-3))) == [
        f"log10: {STAY}",
        "At 1024x1024, a call takes 8.00 ms: 2.0x as fast as NumPy (16.0 ms).",
        "The GPU takes 10.0 ms with transfer: 1.2x as slow as the best CPU code.",
        "The GPU repays its transfer from 2 calls on resident data (cupy/tuned, 50.0 µs a call).",
    ]


@pytest.mark.parametrize(
    ("seconds", "text", "quoted"),
    [
        ({"roundtrip": 2e-3}, f"{USE}: 8.0x as fast as NumPy.", "2.00 ms with transfer"),
        ({"roundtrip": 7.5e-3}, STAY, "level with the best CPU code"),
        ({"roundtrip": timing(5e-3, noise=0.9)}, STAY, "too noisy to tell from the best CPU code"),
        (
            {"roundtrip_staged": 4e-3},
            "Use the GPU, with cupy/tuned in km.apply; a plain copy does not win.",
            "4.00 ms with staged transfer",
        ),
        (
            {"roundtrip": 6e-3, "roundtrip_staged": 4e-3},
            f"{USE}: 4.0x as fast as NumPy.",
            "4.00 ms with staged transfer",
        ),
        ({"roundtrip_staged": 9e-3}, STAY, "9.00 ms with staged transfer"),
        (
            {"roundtrip": 6e-3, "roundtrip_staged": 9e-3},
            f"{USE}: 2.7x as fast as NumPy.",
            "6.00 ms with transfer",
        ),
    ],
)
def test_the_trip_that_people_can_get_decides(seconds, text, quoted):
    verdict = verdict_of(NUMPY, NUMBA, on_gpu(**seconds))
    assert verdict.answer.text == text and line(verdict, quoted)
    assert verdict.answer.choice == ("cpu" if text == STAY else "gpu")


def test_no_way_to_win_is_offered_where_there_is_none():
    slow = on_gpu(kernel=1e-3, resident=8.1e-3, roundtrip_pinned=14e-3)
    assert "never repays its transfer" in verdict_of(NUMPY, NUMBA, slow).reasons[-1]


def test_numpy_is_kept_unless_something_clearly_beats_it():
    level = case("numba-cpu/plain", 15e-3)
    assert verdict_of(NUMPY, level, on_gpu()).answer.text == (
        "Stay on the CPU, with numpy/plain (1 thread)."
    )
    verdict = verdict_of(NUMPY, level, gpu=None)
    assert verdict.answer.text == "No GPU was timed; on the CPU, keep numpy/plain (1 thread)."
    assert line(verdict, "nothing clearly beats it")


@pytest.mark.parametrize(
    ("pycuda", "length", "named", "why"),
    [
        (
            {"kernel": 20e-6, "resident": 30e-6},
            40,
            "pycuda",
            "kernel time decided (20.0 µs against",
        ),
        ({"resident": 43e-6}, 40, "pycuda", "launch cost decided (43.0 µs a call against 50.0"),
        ({"first_call": 0.2}, 40, "pycuda", "compile time decided (200 ms against 500 ms)"),
        ({"first_call": 0.4}, 10, "pycuda", "lines of code decided (10 against 20)"),
        ({"kernel": 30e-6}, 18, "cupy", "installation decided (pycuda needs nvcc"),
    ],
)
def test_one_library_is_named_with_what_decided(pycuda, length, named, why):
    rivals = [
        on_gpu(roundtrip=2e-3, first_call=0.5),
        on_gpu("pycuda/tuned", roundtrip=1.9e-3, **{"first_call": 0.5} | pycuda),
    ]
    verdict = verdict_of(NUMPY, *rivals, lines={"cupy/tuned": 20, "pycuda/tuned": length})
    assert verdict.answer.text.startswith(f"Use the GPU, with {named}/tuned:")
    assert why in line(verdict, "ties with")
    assert "ruled out" in said(verdict, "Library")


@pytest.mark.parametrize(
    ("seconds", "named", "why"),
    [
        (4.8e-3, "opencv", "compile time decided"),
        (6.5e-3, "numba-cpu", "median time decided (4.00 ms against 6.50 ms)"),
    ],
)
def test_a_wide_gap_that_noise_hides_is_not_given_up_for_a_shorter_compile(seconds, named, why):
    noisy = case("numba-cpu/plain", timing(4e-3, noise=0.95), first_call=2.0)
    verdict = verdict_of(NUMPY, noisy, case("opencv/plain", seconds, first_call=0.1), gpu=None)
    assert f"use {named}/plain" in verdict.answer.text
    assert why in line(verdict, "ties with")


def test_a_tie_that_nothing_breaks_says_so():
    verdict = verdict_of(NUMPY, on_gpu(roundtrip=2e-3), on_gpu("numba-cuda/tuned", roundtrip=2e-3))
    assert line(verdict, "cupy/tuned ties with numba-cuda; only noise decided.")


def test_a_tie_is_never_broken_for_code_that_does_not_itself_win():
    rivals = on_gpu("pycuda/tuned", roundtrip=7e-3), on_gpu(roundtrip=7.6e-3)
    assert verdict_of(NUMPY, NUMBA, *rivals).answer.text.startswith("Use the GPU, with pycuda/")


def test_a_noisy_leader_does_not_hide_a_clear_win():
    noisy = case("pyopencl/tuned", timing(9e-3, noise=0.99))
    verdict = verdict_of(NUMPY, noisy, case("numba-cpu/plain", 10e-3), gpu=None)
    assert "use numba-cpu/plain" in verdict.answer.text
    rivals = on_gpu(roundtrip=timing(5e-3, noise=0.9)), on_gpu("pycuda/tuned", roundtrip=6e-3)
    assert verdict_of(NUMPY, NUMBA, *rivals).answer.text.startswith("Use the GPU, with pycuda/")


def on_files(*, commands=None, calls=1, all_calls=1, with_gpu=False, reading=0.029):
    """A port is 32 times as fast, and reading and writing hide that in a job."""
    cases = [case("numpy/plain", 6.4e-3, job=0.032), case("numba-cpu/ported", 0.2e-3, job=0.03)]
    cases += [on_gpu(roundtrip_staged=1e-4, job=0.03)] if with_gpu else []
    run = with_job(made_up_run(cases, gpu=GPU if with_gpu else None), reading, calls, all_calls)
    for one, (first, again) in zip(cases, commands or (), strict=False):
        run.commands.append(CommandRecord(one.id, one.workload_id, first, again, all_calls))
    return build_verdicts(group_by_machine([run])[0])[0]


def test_with_files_the_call_still_decides_and_the_whole_command_follows():
    assert lines(on_files(commands=[(0.5, 0.5), (4.0, 1.123)])) == [
        "log10: No GPU was timed; on the CPU, use numba-cpu/ported (16 threads): 32x as fast as "
        "NumPy.",
        "At 1024x1024, a call takes 200 µs: 32x as fast as NumPy (6.40 ms).",
        "The whole command takes 1.12 s, start-up included: 2.2x as slow as NumPy (500 ms).",
        "So apply loses the gain; even without start-up it is level with NumPy.",
        "A bound, not measured: with transfer on PCIe 5, no GPU can be over 96x as fast as NumPy.",
    ]


def test_a_run_that_did_not_time_start_up_does_not_claim_to():
    verdict = on_files()
    assert line(verdict, "start-up") == (
        "From files to files it is level with NumPy, without start-up, which was not timed."
    )


def test_the_inputs_after_the_first_are_added_at_the_rate_of_the_job():
    verdict = on_files(commands=[(0.5, 0.5), (1.0, 1.0)], calls=2, all_calls=10_001)
    assert line(verdict, "takes about 151 s on 10,001 inputs").endswith("NumPy (160 s).")
    assert "2 of 10,001" in said(verdict, "Reading")


def test_a_gpu_is_told_from_the_best_cpu_code_in_the_whole_command_too():
    verdict = on_files(commands=[(0.5, 0.5), (1.0, 1.0), (2.0, 2.0)], with_gpu=True)
    assert line(verdict, "takes 2.00 s, start-up included: 4.0x as slow as NumPy")
    assert line(verdict, "With numba-cpu/ported, the command takes 1.00 s.")
    assert line(verdict, "repays its transfer in the first call")


@pytest.mark.parametrize(("reading", "most"), [(0.008, "4.0x"), (0.04, "1.1x")])
def test_beside_a_gpu_reading_gives_the_bound(reading, most):
    assert line(on_files(with_gpu=True, reading=reading), "no GPU can").endswith(
        f"from files to files no GPU can be over {most} as fast as NumPy."
    )


def test_the_gpu_code_that_repays_its_transfer_soonest_is_named():
    slow_copies = on_gpu("pycuda/plain", resident=40e-6, roundtrip=0.1)
    verdict = verdict_of(NUMPY, NUMBA, slow_copies, on_gpu())
    assert line(verdict, "from 3 calls on resident data (cupy/tuned, 50.0 µs a call)")


def test_without_a_gpu_the_bytes_give_a_bound():
    # The busier direction carries 4.19 MB, which takes 66.6 µs.
    run = made_up_run([NUMPY, NUMBA], gpu=None)
    (verdict,) = build_verdicts(group_by_machine([run])[0])
    assert line(verdict, "bound").endswith("no GPU can be over 240x as fast as NumPy.")
    assert said(verdict, "Bound").startswith("Not a measurement.")
    quick = verdict_of(NUMPY, case("numba-cpu/plain", 60e-6), gpu=None)
    assert line(quick, "bound").endswith("240x as fast as NumPy, so none wins.")

    (workload,) = run.workloads
    frames = dataclasses.replace(workload.inputs[0], nbytes=2**25, stored_nbytes=2**24)
    master = dataclasses.replace(workload.inputs[0], nbytes=2**30, is_setup=True)
    run.workloads = [dataclasses.replace(workload, inputs=(frames, master))]
    assert line(build_verdicts(group_by_machine([run])[0])[0], "over 60x as fast")
    assert not said(verdict_of(NUMPY, on_gpu()), "Bound")


def test_a_thread_limit_is_shown_and_makes_another_machine():
    whole, limited = (made_up_run([NUMPY, NUMBA, on_gpu()]) for _ in range(2))
    limited.environment = dataclasses.replace(limited.environment, thread_limit=4)
    first, second = group_by_machine([whole, limited])
    assert "4 of 16 cores" in second.name and "--threads" not in lines(build_verdicts(first)[0])[0]
    (verdict,) = build_verdicts(second)
    assert verdict.headline.startswith("log10, --threads 4: ")
    assert verdict.reasons[-1] == "Caution: numba-cpu/plain used more than 4 threads."


def test_one_short_line_keeps_every_caution():
    run = chain_run(complete=False)
    flagged = timing(0.067, flags=("noisy", "throttled", "shared_gpu"))
    run.cases = [
        dataclasses.replace(
            each,
            timings=each.timings | {"roundtrip_staged": flagged}
            if "upload" in each.timings
            else each.timings,
        )
        for each in run.cases
    ]
    where = {"dataset": "lights", "size": "4096x4096"}
    run.cases += [case(f"{CHAIN}/opencv/{s}", status=s, **where) for s in ("wrong", "failed")]
    run.workloads = [dataclasses.replace(run.workloads[0], cautions=("All is zero.",))]
    (verdict,) = build_verdicts(group_by_machine([run])[0])
    assert max(map(len, lines(verdict))) <= 100
    assert verdict.reasons[-1] == (
        "Caution: 1 wrong, 1 failed, weak test, interrupted, noisy, throttled, shared GPU."
    )
    assert verdict.answer.choice == "open"


def test_work_that_was_not_timed_is_in_the_verdict():
    run = made_up_run([NUMPY, on_gpu()])
    notes = ("tiled", f"hsv made the inputs, and is {NOT_TIMED}")
    run.workloads = [dataclasses.replace(run.workloads[0], notes=notes)]
    (verdict,) = build_verdicts(group_by_machine([run])[0])
    assert verdict.reasons[-1] == "Caution: hsv made the inputs, and is not timed."


def test_every_published_verdict_is_a_few_short_lines():
    runs = [load(path) for path in Path(__file__).parents[2].glob("results/published/*.json")]
    verdicts = [
        verdict for machine in group_by_machine(runs) for verdict in build_verdicts(machine)
    ]
    assert len(verdicts) > 9
    for verdict in verdicts:
        findings = [text for text in lines(verdict) if not text.startswith("Caution:")]
        assert 3 <= len(findings) <= 7 and max(map(len, lines(verdict))) <= 100


def test_the_readme_quotes_the_published_verdict():
    root = Path(__file__).parents[2]
    (verdict,) = build_verdicts(
        group_by_machine([load(root / "results/published/h100-ndvi.json")])[0]
    )
    assert "\n  ".join(lines(verdict)) in (root / "README.md").read_text("utf-8")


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
        "No GPU was timed; on the CPU, use pyopencl/tuned (CPU, 2 threads): 8.0x as fast as NumPy."
    )
    assert line(verdict, "8.0x as fast as NumPy")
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
    assert verdict.answer.text == "Use the GPU, with cupy/plain: 4.0x as fast as NumPy."
    assert verdict.reasons[-1] == "Caution: cupy/tuned was wrong."
    assert "Wrong on at least one input: cupy/tuned" in said(verdict, "Caution")


@pytest.mark.parametrize("is_mended", [False, True])
def test_code_that_another_run_found_wrong_is_not_recommended(is_mended):
    wrong = [case("cupy/tuned", status="wrong")]
    old = made_up_run(wrong, created="2025-01-01T00:00:00Z", lines={"cupy/tuned": 10 + is_mended})
    new = made_up_run([NUMPY, on_gpu(roundtrip=1e-3), on_gpu("cupy/plain", roundtrip=4e-3)])
    (verdict,) = build_verdicts(group_by_machine([old, new])[0])
    assert ("cupy/tuned" in verdict.answer.text) == is_mended
    assert ("Caution: cupy/tuned was wrong." in verdict.reasons) != is_mended


def test_missing_sides_and_scopes_leave_the_question_open():
    assert verdict_of(on_gpu()).answer.text.startswith("No CPU time to compare with")
    answer = verdict_of(case("numpy/plain", kernel=1e-3), case("cupy/plain", kernel=1e-5)).answer
    assert (answer.choice, answer.text[:25]) == ("open", "Transfer was not measured")


def test_calls_that_pay_for_the_transfer_and_the_compile():
    # A call saves 7.95 ms. The copies cost 19.95 ms. With cheap copies, a call saves 6 ms.
    verdict = verdict_of(NUMPY, NUMBA, on_gpu(first_call=0.80005))
    assert said(verdict, "Transfer cost").startswith("3 calls on resident data")
    verdict = verdict_of(NUMPY, NUMBA, on_gpu(roundtrip=2e-3, first_call=0.80005))
    assert "800 ms to compile" in said(verdict, "Compile cost")
    assert "134 calls with transfer" in said(verdict, "Compile cost")
    assert not said(verdict, "Transfer cost")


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
    rivals = on_gpu(roundtrip=2e-3), on_gpu("cupy/library", roundtrip=2.1e-3, resident=90e-6)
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
    dear, cheap, unrelated = build_verdicts(group_by_machine([made_up_run(cases)])[0])
    assert "histogram2d 400 ms, 200x as long" in said(cheap, "Same inputs")
    assert not said(dear, "Same inputs") and not said(unrelated, "Same inputs")


def test_doubts_about_the_winner_are_in_the_verdict():
    shared = on_gpu(kernel=timing(40e-6, flags=("shared_gpu",)))
    caution = said(verdict_of(NUMPY, shared, complete=False), "Caution")
    assert "interrupted" in caution and '"shared GPU": cupy/tuned' in caution


def test_an_interrupted_run_still_speaks_for_the_operations_that_it_finished():
    cases = [NUMPY, case("hsv/numpy/plain", 1e-3)]
    cut, whole = made_up_run(cases, complete=False), made_up_run(cases, preset="quick")
    assert [each.primary.run for each in group_by_machine([cut, whole])[0].operations] == [
        cut,
        whole,
    ]
    cautions = [said(each, "Caution") for each in build_verdicts(group_by_machine([cut])[0])]
    assert ["interrupted" in each for each in cautions] == [False, True]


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
    (verdict,) = build_verdicts(group_by_machine([sweep(gpu_seconds)])[0])
    assert text in said(verdict, "Break-even")


@pytest.mark.parametrize(
    ("last", "text"),
    [(WIN, "from 200x200 to the largest measured."), (LOSE, "from 200x200 to 300x300.")],
)
def test_the_verdict_ends_a_winning_range_only_where_the_gpu_loses_again(last, text):
    (verdict,) = build_verdicts(group_by_machine([sweep([LOSE, WIN, WIN, last])])[0])
    assert line(verdict, f"the GPU wins {text}")


def test_a_size_at_which_the_cpu_was_held_up_is_no_win_for_the_gpu():
    cases = []
    for size, cpu in {"100x100": 1e-4, "200x200": 8e-3, "300x300": 9e-4}.items():
        cases += [case("numba-cpu/plain", roundtrip=cpu, size=size)]
        cases += [case("cupy/plain", roundtrip=2e-3, size=size)]
    (verdict,) = build_verdicts(group_by_machine([made_up_run(cases, preset="sweep")])[0])
    assert "the GPU wins at none" in said(verdict, "Break-even")
    assert "leaves out 200x200" in said(verdict, "Caution")


def test_the_reference_run_gives_the_headline_and_a_later_sweep_the_break_even():
    seconds = {"numpy/plain": 3e-3, "cupy/plain": 1e-3}
    reference = made_up_run([case(c, roundtrip=t, size="200x200") for c, t in seconds.items()])
    (machine,) = group_by_machine([sweep([LOSE, WIN], created="2026-02-01T00:00:00Z"), reference])
    (verdict,) = build_verdicts(machine)
    assert line(verdict, "3.0x as fast as the best CPU code")
    assert line(verdict, "With transfer, the GPU wins at 200x200.")
    assert "between 100x100 and 200x200" in said(verdict, "Break-even")
    assert verdict.operation.history == []


def test_different_cards_are_never_pooled():
    fast = made_up_run([NUMPY, on_gpu(roundtrip=2e-3)], gpu="Fast card")
    slow = made_up_run([NUMPY, on_gpu(roundtrip=90e-3)], gpu="Slow card")
    choices = {
        m.name: build_verdicts(m)[0].answer.choice for m in group_by_machine([fast, slow, fast])
    }
    assert choices == {"Fast card": "gpu", "Slow card": "cpu"}


def test_repeated_runs_make_a_history_and_the_latest_speaks():
    old = made_up_run([NUMPY, on_gpu(roundtrip=2e-3)], created="2026-01-01T00:00:00Z")
    new = made_up_run([NUMPY, on_gpu(roundtrip=8e-3)], created="2026-03-01T00:00:00Z")
    (verdict,) = build_verdicts(group_by_machine([new, old])[0])
    assert line(verdict, "2.0x as fast as NumPy")
    assert [contest.run for contest in verdict.operation.history] == [old, new]

    new.workloads = [dataclasses.replace(new.workloads[0], parameters={"gain": "2"})]
    assert group_by_machine([new, old])[0].operations[0].history == []
