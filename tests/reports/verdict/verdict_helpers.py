"""These helpers make runs whose right verdicts are known, and pick out parts of a verdict."""

from dataclasses import replace

from made_up_runs import GPU, case, made_up_run, with_job

from kernelmatch.reports.machines import group_by_machine
from kernelmatch.reports.verdict.build import build_verdicts
from kernelmatch.results.invocation import Argument
from kernelmatch.results.records import CommandRecord

NUMPY = case("numpy/plain", 16e-3)
NUMBA = case("numba-cpu/plain", 8e-3)


def on_gpu(name="cupy/tuned", **seconds):
    """Return a GPU case that by default wins on resident data and loses with transfer."""
    defaults = {"kernel": 40e-6, "resident": 50e-6, "roundtrip": 20e-3, "roundtrip_pinned": 4e-3}
    return case(name, **defaults | seconds)


def text_arguments(*values):
    return tuple(Argument("text", value) for value in values)


def run_with(invocation, *cases, **fields):
    """Return a made-up run that was started with these arguments."""
    run = made_up_run(cases or [case("numpy/plain", 1e-3)], **fields)
    run.workloads = [replace(workload, invocation=invocation) for workload in run.workloads]
    return run


def verdicts_of_runs(*runs):
    (machine,) = group_by_machine(runs)
    return build_verdicts(machine)


def verdict_of_run(*runs):
    (verdict,) = verdicts_of_runs(*runs)
    return verdict


def verdict_of(*cases, **options):
    return verdict_of_run(made_up_run(cases, **options))


def verdict_on_files(*, commands=(), calls=1, all_calls=1, with_gpu=False, reading=0.029):
    """In this run a port is 32 times as fast as NumPy, and reading hides that in the job."""
    cases = [case("numpy/plain", 6.4e-3, job=0.032), case("numba-cpu/ported", 0.2e-3, job=0.03)]
    if with_gpu:
        cases.append(on_gpu(roundtrip_staged=1e-4, job=0.03))
    run = with_job(made_up_run(cases, gpu=GPU if with_gpu else None), reading, calls, all_calls)
    for timed, (first, again) in zip(cases, commands, strict=False):
        run.commands.append(CommandRecord(timed.id, timed.workload_id, first, again, all_calls))
    return verdict_of_run(run)


def findings_on(verdict, topic):
    return " ".join(finding.text for finding in verdict.findings if finding.topic == topic)


def lines_of(verdict):
    return [line for line in (verdict.headline, *verdict.reasons, verdict.caution) if line]


def reason_with(verdict, words):
    """Return the one reason that has these words. Fail unless there is exactly one."""
    (reason,) = (reason for reason in verdict.reasons if words in reason)
    return reason
