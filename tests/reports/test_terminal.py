"""The printed tables fit the terminal, and say only what the run measured."""

import io
import subprocess
import sys

import pytest
from awkward_runs import FORMULA, SCRIPT, marked_up_run, partial_runs
from made_up_runs import CHAIN, case, chain_run, made_up_run, modelled_run, timing
from rich.cells import cell_len
from rich.console import Console

from kernelmatch.reports.terminal import print_run

PARTIAL_RUNS = partial_runs()


def printed(run, encoding="utf-8", verbose=False, **options):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    console = Console(file=stream, color_system=None, **{"force_terminal": False} | options)
    print_run(run, console, verbose)
    stream.seek(0)
    return stream.read()


def row(text, name):
    return next(line for line in text.splitlines() if line.startswith(f"  {name} ")).split()[1:]


def test_a_row_leads_with_what_matters():
    gpu = case(
        "cupy/tuned", kernel=timing(40e-6, noise=0.02), roundtrip=0.02, roundtrip_pinned=4e-3
    )
    text = printed(made_up_run([case("numpy/plain", 16e-3), gpu], copy_rate=2**23 / 20e-6))
    assert " ".join(row(text, "cupy/tuned")) == "40.0 µs 20.0 ms 400x 0.80x 2% 4.00 ms 210 50%"
    assert "Best CPU time: 16.0 ms, numpy/plain (1 thread)." in text
    assert "cold cache" in text


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["reference", "sweep"])
def test_the_suite_fits_100_columns_in_any_encoding(preset):
    run = modelled_run(preset)
    for encoding, unit in {"utf-8": "µs", "ascii": " us", "cp1252": " us"}.items():
        text = printed(run, encoding, verbose=True)
        assert max(map(cell_len, text.splitlines())) <= 100, encoding
        assert unit in text, encoding


def test_the_findings_wait_for_verbose():
    short, full = (printed(chain_run(), verbose=verbose) for verbose in (False, True))
    verdict = short[short.index(f"\n{CHAIN}: ") + 1 :]
    assert len(verdict.splitlines()) <= 9 and "Compile cost" not in short
    assert set(verdict.splitlines()) < set(full.splitlines()) and "Compile cost" in full
    assert full.splitlines()[-1] == short.splitlines()[-1]


def test_a_chain_shows_its_new_scopes_and_each_stages_share():
    text = printed(chain_run())
    *lines, command = text.splitlines()
    assert max(map(cell_len, lines)) <= 100 and command.split()[:2] == ["kernelmatch", "apply"]
    assert " ".join(row(text, "cupy/tuned")).startswith("3.00 ms 67.0 ms 2,630x 118x 400 ms")
    stages = text[text.index("Each stage") :]
    assert row(stages, "implementation") == CHAIN.split("+")
    assert " ".join(row(stages, "cupy/tuned")) == "500 µs (17%) 1.00 ms (33%) 1.50 ms (50%)"


def test_no_stage_of_a_long_chain_is_left_off():
    names = [f"step{number}" for number in range(9)]
    stages = printed(chain_run("+".join(names))).partition("Each stage")[2]
    headings = [line.split()[1:] for line in stages.splitlines() if line.startswith("  implem")]
    assert len(headings) > 1 and [name for heading in headings for name in heading] == names


def test_a_narrow_terminal_loses_columns_not_digits():
    text = printed(modelled_run(operations=["log10"]), force_terminal=True, width=60)
    assert row(text, "numpy/plain") == ["15.7", "ms", "15.7", "ms", "1.0x", "1.0x"]


def test_a_sweep_has_one_row_a_size():
    text = printed(modelled_run("sweep", operations=["log10"]))
    assert sum(line.split()[:1] == ["512x512"] and "/" in line for line in text.splitlines()) == 1
    assert len(text.splitlines()) < 50


def test_each_absent_backend_gets_one_line():
    lines = printed(modelled_run(gpu=None)).splitlines()
    assert [line for line in lines if "cupy" in line] == [
        "cupy is unavailable: no NVIDIA driver; install one"
    ]


def test_an_unavailable_case_of_a_present_backend_gives_its_reason():
    lacking = case("cupy/library", status="unavailable", reason="needs cuCIM")
    assert "needs cuCIM" in printed(made_up_run([case("numpy/plain", 1e-3), lacking]))


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_text_stays_text(encoding):
    text = printed(marked_up_run(), encoding)
    assert "\x1b" not in text
    for wanted in (SCRIPT, FORMULA, "\\x1b[2J[/bold]", "got 3, wanted 4", "a run's note", "tiled"):
        assert wanted in text
    assert "~2.00 ms" in text and "Close other programs" in text


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("only kernel", "Transfer was not measured"),
        ("only resident", "Transfer was not measured"),
        ("only upload", "add --scope roundtrip"),
        ("only first_call", "add --scope roundtrip"),
        ("only roundtrip", "Stay on the CPU"),
        ("only roundtrip_fresh", "with transfer and fresh buffers"),
        ("only roundtrip_staged", "Use the GPU, with cupy/library in km.apply: "),
        ("only roundtrip_pinned", " and pinned memory: "),
        ("no numpy", "as fast as the best CPU code"),
        ("only numpy", "nothing else has a time"),
        ("only cupy", "No CPU time to compare with"),
        ("no gpu", "No GPU was timed"),
        ("verify", "13 implementations verified, none wrong"),
        ("all wrong", "No implementation passed"),
        ("no cases", "interrupted"),
    ],
)
def test_a_partial_run_says_only_what_it_knows(name, wanted):
    assert wanted in printed(PARTIAL_RUNS[name])


@pytest.mark.slow
def test_printing_loads_neither_pandas_nor_matplotlib():
    code = "import sys, kernelmatch.reports.terminal, kernelmatch.cli.report; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    loaded = set(done.stdout.split())
    assert "kernelmatch.reports.verdict" in loaded
    assert not loaded & {"pandas", "matplotlib"}
