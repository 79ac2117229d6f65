"""`kernelmatch compare` finds regressions. `kernelmatch gate` shares its options and outputs."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernelmatch.core.atomic_write import atomic_path
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.output_paths import require_appendable, require_replaceable

if TYPE_CHECKING:
    from kernelmatch.regression.findings import Comparison

Threshold = Annotated[
    float | None,
    typer.Option(
        "--threshold",
        metavar="PERCENT",
        help="Fail above this slowdown. Default: [tool.kernelmatch] in pyproject.toml, or else 5.",
    ),
]
MarkdownOut = Annotated[
    Path | None,
    typer.Option("--markdown", metavar="FILE", help="Append the result as Markdown to this file."),
]
JsonOut = Annotated[
    Path | None, typer.Option("--json", metavar="FILE.json", help="Write the result as JSON.")
]


def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD.json")],
    new: Annotated[Path, typer.Argument(metavar="NEW.json")],
    threshold: Threshold = None,
    force: Annotated[
        bool, typer.Option("--force", help="Compare even if the devices or inputs differ.")
    ] = False,
    markdown: MarkdownOut = None,
    json: JsonOut = None,
) -> None:
    """Find regressions between two stored runs. `gate` gives stronger evidence."""
    from kernelmatch.regression.compare_runs import compare_runs
    from kernelmatch.regression.thresholds import find_thresholds
    from kernelmatch.results.runfile import load

    thresholds = find_thresholds(threshold, Path.cwd())
    check_output_paths(markdown, json, old, new)
    labels = str(old), str(new)
    report_comparison(compare_runs(load(old), load(new), labels, thresholds, force), markdown, json)


def check_output_paths(markdown: Path | None, json: Path | None, *inputs: Path) -> None:
    """Raise KernelmatchError if --markdown or --json would damage an input or another file."""
    from kernelmatch.regression.output import COMPARISON_DOCUMENT

    in_use = [path.resolve() for path in inputs]
    for flag, path in (("--markdown", markdown), ("--json", json)):
        if path is None:
            continue
        if path.resolve() in in_use:
            raise KernelmatchError(f"{flag} {path} would spoil a file that is in use; name another")
        in_use.append(path.resolve())
    if markdown:
        require_appendable(markdown, "--markdown")
    if json:
        require_replaceable(json, "--json", COMPARISON_DOCUMENT)


def report_comparison(comparison: Comparison, markdown: Path | None, json: Path | None) -> None:
    """Print and save the comparison, then exit with a status other than 0 unless it passed."""
    from kernelmatch.cli.display import console
    from kernelmatch.regression import output

    output.print_comparison(comparison, console())
    check_output_paths(markdown, json)  # The files may have changed during a long gate.
    if json:
        with atomic_path(json) as partial:
            partial.write_text(output.to_json(comparison), encoding="utf-8")
    if markdown:
        try:
            markdown.parent.mkdir(parents=True, exist_ok=True)
            with markdown.open("a", encoding="utf-8") as stream:
                stream.write(output.to_markdown(comparison))
        except OSError as error:
            raise KernelmatchError(
                f"cannot write {markdown}: {error.strerror}; choose another place or free space"
            ) from None
    if comparison.outcome == "error":
        raise KernelmatchError(output.conclusion(comparison))
    if comparison.outcome == "failed":
        raise typer.Exit(1)
