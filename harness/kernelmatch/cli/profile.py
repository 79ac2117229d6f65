"""`kernelmatch profile` runs a script once, and says what it would gain from other code."""

from __future__ import annotations

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernelmatch.cli import options
from kernelmatch.cli.run import NoReport
from kernelmatch.cli.run_outputs import report_folder_of, write_report_if_anything_ran
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.selection import DEFAULT_TIMEOUT, Selection
from kernelmatch.core.stated_tolerance import parse_tolerance

if TYPE_CHECKING:
    from kernelmatch.core.workers.group import WorkerGroup
    from kernelmatch.profiling.records import ScriptProfile
    from kernelmatch.results.records import RunRecord

_INTERRUPTED_STATUS = 130

Script = Annotated[str, typer.Argument(metavar="SCRIPT.py", help="The script to run.")]
ScriptArguments = Annotated[
    list[str] | None, typer.Argument(metavar="[-- ARGS]", help="The script's own arguments.")
]
Memory = Annotated[
    int,
    typer.Option(
        "--memory",
        metavar="MB",
        min=1,
        help="The most megabytes for copies of functions' arguments.",
    ),
]


def profile(
    script: Script,
    args: ScriptArguments = None,
    backend: options.Backends = None,
    implementation: options.Implementations = None,
    preset: options.Preset = "quick",
    scope: options.Scopes = None,
    device: options.Device = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT,
    threads: options.Threads = None,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    memory: Memory = 1000,
    out: options.RunOut = None,
    no_report: NoReport = False,
    verbose: options.Verbose = False,
) -> None:
    """Run a script once, compare its slowest functions, and say what the script would gain.

    The script's own options go after --. The exit status is the script's.
    """
    from kernelmatch.core.workers.group import WorkerGroup
    from kernelmatch.profiling.script_run import require_script, run_script

    require_script(script)
    selection = Selection(
        backends=tuple(backend or ()),
        implementations=tuple(implementation or ()),
        preset=preset,
        scopes=tuple(scope or ()),
        device=device,
        timeout=timeout,
        threads=threads,
        tolerance=parse_tolerance(rtol, atol, True),
    )
    if selection.backends or selection.implementations:
        from kernelmatch.profiling.comparing import require_known_names

        require_known_names(selection)
    if out:
        _require_usable(out, no_report)
    with WorkerGroup() as workers:
        outcome = run_script(script, args or (), workers.new_folder(), memory * 10**6)
        if outcome.profile is None:
            print(f"{script} did not start or end normally, so it has no profile.", file=sys.stderr)
            raise typer.Exit(outcome.status)
        _print_ranking(script, outcome.profile, outcome.status)
        if outcome.was_interrupted:
            raise typer.Exit(outcome.status or _INTERRUPTED_STATUS)
        out = out and _still_usable(out, no_report)
        run = _compare_and_advise(outcome.profile, selection, workers, out, verbose)
    if out and run:
        print(f"Run file: {out}")
        if not no_report:
            write_report_if_anything_ran([run], report_folder_of(out))
    elif out:
        print(f"No function was compared, so {out} was not written.")
    raise typer.Exit(outcome.status)


def _require_usable(out: Path, no_report: bool) -> None:
    """Check now, since the script may run for long."""
    from kernelmatch.reports.output_folder import check_folder
    from kernelmatch.results.runfile import require_writable

    if out.suffix != ".json":
        raise KernelmatchError(
            f"--out {out} is not a .json file; if the option is the script's own, put it after --"
        )
    require_writable(out)
    if not no_report:
        check_folder(report_folder_of(out))


def _still_usable(out: Path, no_report: bool) -> Path:
    """Return another name if the script has written its own results there meanwhile."""
    numbered = (out.with_stem(f"{out.stem}-{number}") for number in range(2, 100))
    for path in (out, *numbered):
        with suppress(KernelmatchError):
            _require_usable(path, no_report)
            return path
    raise KernelmatchError(f"{out} can no longer be written; choose another place with --out")


def _print_ranking(script: str, profile: ScriptProfile, status: int) -> None:
    from kernelmatch.cli.display import console
    from kernelmatch.core.units import format_seconds
    from kernelmatch.profiling.advice import ranking_columns
    from kernelmatch.reports.printer import TerminalPrinter

    out = TerminalPrinter(console())
    ending = f", and ended with status {status}" if status else ""
    out.line()
    out.paragraph(f"{Path(script).name} took {format_seconds(profile.seconds)}{ending}", "bold")
    out.table(ranking_columns(profile))


def _compare_and_advise(
    profile: ScriptProfile,
    selection: Selection,
    workers: WorkerGroup,
    out: Path | None,
    verbose: bool,
) -> RunRecord | None:
    from kernelmatch.cli.display import console
    from kernelmatch.core.progress_display import progress_display
    from kernelmatch.profiling.advice import advise
    from kernelmatch.profiling.comparing import compare_functions
    from kernelmatch.reports.printer import INDENT, TerminalPrinter
    from kernelmatch.reports.terminal import print_run
    from kernelmatch.results import runfile
    from kernelmatch.results.merge import merge_runs

    run, outcomes = None, []
    with progress_display() as progress:
        for outcome in compare_functions(profile, selection, workers, progress):
            outcomes.append(outcome)
            if outcome.run:
                run = merge_runs(run, outcome.run) if run else outcome.run
                if out:
                    runfile.save(run, out)
    if run:
        print_run(run, console(), verbose)
    printer = TerminalPrinter(console())
    printer.line()
    for first, *others in advise(profile, outcomes):
        printer.paragraph(first, "bold")
        for line in others:
            printer.paragraph(line, prefix=INDENT)
    return run
