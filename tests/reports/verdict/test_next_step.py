"""The command that a verdict ends with follows from what the run left open."""

import pytest
from made_up_runs import case
from markdown_it import MarkdownIt
from verdict_helpers import (
    run_with,
    text_arguments,
    verdict_of_run,
)

import kernelmatch as km
from kernelmatch.reports.machines import group_by_machine
from kernelmatch.reports.markdown import render_markdown
from kernelmatch.reports.verdict.build import build_verdicts
from kernelmatch.results.invocation import Argument, Invocation
from kernelmatch.results.runfile import save

LOG10 = Invocation(text_arguments("log10"), settings={"dtype": Argument("text", "float64")})
TUNED = Invocation(
    text_arguments("log10"),
    text_arguments("a.npy"),
    options={"from_run": Argument("text", "t.json")},
)


@pytest.mark.parametrize(
    ("run", "command"),
    [
        (run_with(LOG10), "kernelmatch run log10 --param dtype=float64 --preset sweep"),
        (
            run_with(LOG10, *(case("numpy/plain", 1e-3, size=size) for size in ("8x8", "9x9"))),
            "kernelmatch apply log10 --input IMAGE --out results/ --implementation numpy/plain",
        ),
        (
            run_with(TUNED, case("opencv/tuned", 1e-3, configuration="rows=2")),
            "kernelmatch apply log10 --input a.npy --out results/ --from t.json "
            "--implementation opencv/tuned",
        ),
        (run_with(TUNED, case("cupy/plain", 1e-3)), "kernelmatch run log10 --input a.npy"),
        (
            run_with(TUNED, case("numpy/plain"), case("cupy/mine", status="wrong")),
            "kernelmatch verify log10 --input a.npy --implementation cupy/mine",
        ),
        (
            run_with(
                Invocation(
                    (*text_arguments("hsv"), Argument("variable", "f")), text_arguments("a.png")
                )
            ),
            "km.apply(km.chain('hsv', f), 'a.png', implementation='numpy/plain')",
        ),
    ],
)
def test_the_next_step_follows_from_what_the_run_left_open(run, command):
    assert verdict_of_run(run).next_step.command == command


HEAT = Invocation(
    text_arguments("mine.py:heat"),
    options={"examples": Argument("text", "mine.py:make"), "sizes": Argument("text", "64")},
    kernels="heat_fast",
)


@pytest.mark.parametrize(
    ("winner", "command"),
    [
        (
            "numba-cpu/ported",
            "kernelmatch port mine.py:heat --examples mine.py:make --size 64 --backend numba-cpu "
            "--out heat_fast.py",
        ),
        ("numba-cpu/serial", "fast = numba.njit(parallel=False)(heat)"),
        ("numpy/plain", "heat(*arguments)"),
    ],
)
def test_a_function_ends_with_how_to_take_its_winner(winner, command):
    cases = {"numpy/plain": case("numpy/plain", 1e-2), winner: case(winner, 1e-4)}
    sweep, last = verdict_of_run(run_with(HEAT, *cases.values(), gpu=None)).next_step.choices
    assert sweep.command.endswith("--preset sweep")
    assert (last.introduction[:3], last.command) == ("Or,", command)


def test_a_run_file_without_its_arguments_says_what_to_fill_in():
    step = verdict_of_run(run_with(None)).next_step
    assert "your FILE" in step.introduction and step.command.startswith(
        "kernelmatch apply log10 --input F"
    )


def test_a_run_file_keeps_no_folder_and_no_long_list(tmp_path):
    settings = dict(
        zip(("flat", "taps"), text_arguments("/c/flat.fits", str([0.125] * 9)), strict=True)
    )
    invocation = Invocation(
        text_arguments("/a/mine.py:f"),
        text_arguments("b/x.npy"),
        settings,
        text_arguments("../p.py"),
    )
    save(run_with(invocation), tmp_path / "run.json")
    assert verdict_of_run(km.load(tmp_path / "run.json")).next_step.command == (
        "km.apply('mine.py:f', 'x.npy', flat='flat.fits', taps=taps, plugins=['p.py'], "
        "implementation='numpy/plain')"
    )


def test_a_command_stays_text_in_markdown():
    run = run_with(Invocation(text_arguments("log10"), text_arguments("a\n```\n<b>*x*.npy")))
    (machine,) = group_by_machine([run])
    tokens = MarkdownIt().parse(render_markdown({machine: build_verdicts(machine)}))
    (fence,) = (token for token in tokens if token.type == "fence")
    assert fence.content == f"{verdict_of_run(run).next_step.command}\n"
