"""On random made-up runs, a verdict says nothing that its table contradicts."""

import html
import random
import re
from functools import cache

import pytest
from made_up_runs import GPU, case, made_up_run, timing, with_job
from verdict_helpers import lines_of, verdict_of_run

from kernelmatch.core.text import escape_markdown
from kernelmatch.core.units import format_seconds
from kernelmatch.reports.machines import group_by_machine
from kernelmatch.reports.markdown import render_markdown
from kernelmatch.reports.notebook import as_html, as_text
from kernelmatch.reports.page.render import render_page
from kernelmatch.reports.tables import entry_columns
from kernelmatch.reports.verdict.build import build_verdicts
from kernelmatch.reports.wording import format_ratio
from kernelmatch.results.records import CommandRecord

ON_CPU = "numba-cpu/as_is", "numba-cpu/serial", "numba-cpu/ported", "opencv/library"
ON_GPU = "cupy/as_is", "cupy/ported", "pycuda/ported", "numba-cuda/ported"
# Samples are within 3% of their median, so a time that is a quarter lower has clearly won.
CLEAR_WIN_RATIO = 1.25


def random_run(seed):
    """Return a run whose jobs and commands are independent of its calls, and so often disagree."""
    rng = random.Random(seed)
    has_gpu, has_files = rng.random() < 0.6, rng.random() < 0.7

    def seconds(low, high):
        return 10 ** rng.uniform(low, high)

    def measured(name, **medians):
        if name != "numpy/plain" and rng.random() < 0.15:
            return case(name, status="wrong", automatic=rng.random() < 0.5)
        medians |= {"job": seconds(-0.2, 0)} if has_files else {}
        return case(name, **{s: timing(t, noise=rng.uniform(0, 0.03)) for s, t in medians.items()})

    cases = []
    for name in ("numpy/plain", *rng.sample(ON_CPU, rng.randint(0, 4))):
        scopes = "kernel", "resident", "roundtrip", "roundtrip_staged"
        cases.append(measured(name, **dict.fromkeys(scopes, seconds(-3.5, -2))))
    for name in rng.sample(ON_GPU, rng.randint(1, 4)) if has_gpu else ():
        call, copies = seconds(-4.5, -2.5), seconds(-4, -1.5)
        trips = {"roundtrip": call + 2 * copies, "roundtrip_staged": call + copies}
        cases.append(measured(name, kernel=call * 0.9, resident=call, **trips))
    run = made_up_run(cases, gpu=GPU if has_gpu else None)
    if has_files:
        with_job(run, seconds(-1, 0))
    if has_files and rng.random() < 0.7:
        for passed in (tried for tried in cases if tried.status == "ok"):
            again = seconds(-0.3, 0.5)
            run.commands.append(CommandRecord(passed.id, passed.workload_id, again + 1, again, 1))
    return run


def table_of(verdict):
    """Return the values of the cells, by heading and then by implementation."""
    summary = verdict.operation.primary
    names = [entry.name for entry in summary.in_table_order()]
    return {
        column.heading: {n: c.value for n, c in zip(names, column.cells, strict=True) if c.value}
        for column in entry_columns(summary)
    }


@cache
def example(seed):
    """Return a random run, its verdict, its table, and the implementation that it recommends."""
    verdict = verdict_of_run(run := random_run(seed))
    return run, verdict, table_of(verdict), re.search(r"[\w-]+/\w+", verdict.answer.text)[0]


def calls_in(table):
    return table.get("staged transfer") or table["with transfer"]


SEEDS = range(300)


def test_the_table_holds_nothing_clearly_faster_than_what_the_verdict_names():
    named = set()
    for seed in SEEDS:
        _, verdict, table, name = example(seed)
        calls = calls_in(table)
        # A GPU that only ties with the best CPU code has not won, and nor has a tie with that.
        assert calls[name] < min(calls.values()) * CLEAR_WIN_RATIO, seed
        assert (verdict.answer.kind == "gpu") == (name in ON_GPU), seed
        assert f"a call takes {format_seconds(calls[name])}" in verdict.reasons[0], seed
        if (speedup := table["speed-up with"][name]) > CLEAR_WIN_RATIO:
            assert f"{format_ratio(speedup)} as fast as NumPy" in verdict.reasons[0], seed
        named.add(name)
    assert named == {"numpy/plain", *ON_CPU, *ON_GPU}


def test_the_next_command_is_never_one_that_the_table_shows_to_be_slower_than_numpy():
    replaced = 0
    for seed in SEEDS:
        _, verdict, table, name = example(seed)
        applied = verdict.next_step.command.rpartition("--implementation ")[2]
        if seconds := table.get("whole command") or table.get("files to files"):
            assert seconds[applied] <= seconds["numpy/plain"], seed
            replaced += applied != name
        else:
            assert applied == name, seed
    assert replaced > 20


def test_start_up_is_quoted_from_the_table_or_not_at_all():
    for seed in SEEDS:
        run, verdict, table, name = example(seed)
        quoted = re.findall(
            r"takes (.+), start-up included: .* \((.+)\)", "\n".join(verdict.reasons)
        )
        wanted = []
        if run.commands and name != "numpy/plain":
            commands = table["whole command"]
            wanted = [(format_seconds(commands[name]), format_seconds(commands["numpy/plain"]))]
        assert quoted == wanted, seed


def test_the_gpu_is_ahead_after_the_calls_that_are_quoted_and_not_before():
    checked = 0
    for seed in SEEDS:
        _, verdict, table, _ = example(seed)
        text = "\n".join(verdict.reasons)
        if found := re.search(r"transfer from ([\d,]+) calls on resident data \((\S+),", text):
            calls, name = int(found[1].replace(",", "")), found[2]
            resident, first = table["call and wait"], calls_in(table)[name]
            cpu = min(time for other, time in resident.items() if other not in ON_GPU)
            assert first + (calls - 1) * resident[name] < calls * cpu, seed
            assert calls == 2 or first + (calls - 2) * resident[name] >= (calls - 1) * cpu, seed
            checked += 1
    assert checked > 20


def test_there_is_at_most_one_bound_and_every_wrong_result_is_counted():
    for seed in SEEDS:
        run, verdict, table, _ = example(seed)
        text = "\n".join(verdict.reasons)
        bounds = re.findall(r"no GPU can be over ([\d,.]+)x as fast as (?:NumPy|numpy/plain)", text)
        assert len(bounds) == text.count("no GPU can") <= 1, seed
        if "Reading alone" in text:
            jobs = table["files to files"]
            assert float(bounds[0]) > jobs["numpy/plain"] / min(jobs.values()) * 0.94, seed
        wrong = [tried.id for tried in run.cases if tried.status == "wrong"]
        counted = f"{len(wrong)} implementations were wrong" if len(wrong) > 1 else "was wrong"
        assert (counted in verdict.caution) == bool(wrong), seed


@pytest.mark.parametrize("seed", range(4))
def test_every_form_of_a_report_has_the_same_verdict(seed):
    (machine,) = group_by_machine([run := random_run(seed)])
    (verdict,) = verdicts = build_verdicts(machine)
    sentences = [verdict.answer.text, *lines_of(verdict)[1:], verdict.next_step.introduction]
    pages = as_html(run), render_page({machine: verdicts}, [])
    for text in (as_text(run, verbose=False), *map(html.unescape, pages)):
        for sentence in (*sentences, verdict.next_step.command):
            assert sentence in " ".join(text.split())
    markdown = render_markdown({machine: verdicts})
    assert all(escape_markdown(sentence) in markdown for sentence in sentences)
    assert verdict.next_step.command in markdown
