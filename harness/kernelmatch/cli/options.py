"""Declares the options that commands share, and turns them into a `Selection`."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.parameter_values import parse_settings, parse_varied
from kernelmatch.core.plain_functions import (
    PlainFunction,
    name_stages,
    parse_function,
    parse_rival,
    parse_stages,
)
from kernelmatch.core.plugin_sources import PluginSources, TunedConfiguration
from kernelmatch.core.scopes import SCOPES
from kernelmatch.core.selection import Selection
from kernelmatch.core.sizes import parse_size
from kernelmatch.core.stated_tolerance import parse_tolerance

OWN_PROCESS = object()
"""This is the Typer context's `obj` when kernelmatch is the main program and handles signals."""


def _repeatable(flag: str, metavar: str, text: str) -> object:
    return typer.Option(flag, metavar=metavar, help=f"{text} Repeatable.", show_default=False)


Operations = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[OP]...",
        help="An operation, a NumPy function as FILE.py:NAME, or a chain as A+B. "
        "Default: the operations in --plugin, or else all of them.",
    ),
]
TrailingWords = Annotated[list[str] | None, typer.Argument(metavar="FILE", hidden=True)]
Backends = Annotated[
    list[str] | None, _repeatable("--backend", "NAME", f"A library to use: {', '.join(BACKENDS)}.")
]
Implementations = Annotated[
    list[str] | None,
    _repeatable(
        "--implementation", "NAME", "An implementation to use, as plain or log10/cupy/plain."
    ),
]
Rivals = Annotated[
    list[str] | None,
    _repeatable(
        "--rival",
        "[LIBRARY=]FILE.py:NAME",
        "Another version of your function, on NumPy's arrays or that library's. With "
        "--implementation rivals, no port runs beside them.",
    ),
]
Plugins = Annotated[
    list[str] | None,
    _repeatable("--plugin", "PATH", "A file or folder with your own operations or kernels."),
]
Inputs = Annotated[
    list[str] | None,
    _repeatable(
        "--input",
        "FILE",
        "Your data: a file for each input in order, or a folder or a pattern for the first.",
    ),
]
Examples = Annotated[
    str | None,
    typer.Option(
        "--examples",
        metavar="FILE.py:NAME",
        help="Your function that takes a size's lengths, and returns the arguments for that size.",
    ),
]
Sizes = Annotated[
    list[str] | None,
    _repeatable(
        "--size", "HxW", "A size, with a length for each axis. It replaces the preset's sizes."
    ),
]
Preset = Annotated[
    str,
    typer.Option(
        "--preset",
        metavar="NAME",
        help="The sizes and the sampling time: quick, reference or sweep.",
    ),
]
Datasets = Annotated[
    list[str] | None, _repeatable("--dataset", "NAME", "A built-in dataset, such as noise.")
]
Parameters = Annotated[
    list[str] | None,
    _repeatable("--param", "NAME=VALUE", "A parameter, such as dx=30, or an input by name."),
]
Varied = Annotated[
    list[str] | None,
    _repeatable("--vary", "NAME=A,B", "Run with each value in turn, as dtype=float32,float64."),
]
Scopes = Annotated[
    list[str] | None, _repeatable("--scope", "NAME", f"What to time: {', '.join(SCOPES)}.")
]
Device = Annotated[
    str | None,
    typer.Option(
        "--device",
        metavar="ID",
        help="A GPU or OpenCL device, by its number or part of its name.",
    ),
]
Timeout = Annotated[
    float,
    typer.Option(
        "--timeout", metavar="SECONDS", help="The time limit for one compile or one call."
    ),
]
Nodata = Annotated[
    float | None,
    typer.Option(
        "--nodata", metavar="VALUE", help="The value that marks missing data in your input."
    ),
]
Rtol = Annotated[
    float | None,
    typer.Option("--rtol", metavar="R", help="A function's relative tolerance. Default: measured."),
]
Atol = Annotated[
    float | None,
    typer.Option("--atol", metavar="A", help="A function's absolute tolerance. Default: measured."),
]
FromRun = Annotated[
    Path | None,
    typer.Option("--from", metavar="RUN.json", help="Use the configurations that `tune` found."),
]
Threads = Annotated[
    int | None,
    typer.Option(
        "--threads",
        metavar="N",
        help="Use only N cores, to estimate the answer for a smaller machine.",
    ),
]
Verbose = Annotated[
    bool, typer.Option("--verbose", help="Print the findings behind each verdict too.")
]
Scheduler = Annotated[
    str | None,
    typer.Option(
        "--scheduler", metavar="ADDRESS", help="Run on a Dask cluster; --out is then a folder."
    ),
]
RunOut = Annotated[
    Path | None, typer.Option("--out", metavar="RUN.json", help="Where to save the run.")
]


def assign_trailing_words(
    trailing: list[str], inputs: list[str], settings: list[str]
) -> tuple[list[str], list[str]]:
    """Return the inputs and the settings, each extended by the trailing words that belong to it.

    An option takes one value, so the rest of `--input *.fits` or `--param a=1 b=2` arrives as
    positional arguments.
    """

    def is_setting(word: str) -> bool:
        return bool(settings and re.match(r"\w+=", word)) and not os.path.lexists(word)

    files = [word for word in trailing if not is_setting(word)]
    if files and len(inputs) > 1:
        raise KernelmatchError(
            "the order of the inputs is unclear; give them all after one --input, "
            "or each after its own"
        )
    return inputs + files, settings + [word for word in trailing if is_setting(word)]


def build_selection(arguments: Mapping[str, Any]) -> Selection:
    """Build a selection from a command's `locals()`, which must use the names that `run` does."""

    def values_of(option: str) -> list[str]:
        return arguments.get(option) or []

    inputs, params, varied = values_of("inputs"), values_of("param"), values_of("vary")
    words = values_of("operations")
    trailing = [word for word in words if _is_trailing(word, inputs, params + varied)]
    operations, functions = name_stages(
        [parse_stages(word) for word in words if word not in trailing]
    )
    # A word such as b=2 belongs to --param if that was given, and otherwise to --vary.
    if params:
        inputs, params = assign_trailing_words(trailing, inputs, params)
    else:
        inputs, varied = assign_trailing_words(trailing, inputs, varied)

    sizes = tuple(map(parse_size, values_of("size")))
    tuned: tuple[TunedConfiguration, ...] = ()
    if from_run := arguments.get("from_run"):
        from kernelmatch.results.tuned_configurations import require_tuned_configurations

        tuned = require_tuned_configurations(from_run, sizes)
    return Selection(
        sources=PluginSources(tuple(values_of("plugin")), tuned=tuned),
        operations=operations,
        backends=tuple(values_of("backend")),
        implementations=tuple(values_of("implementation")),
        inputs=tuple(inputs),
        sizes=sizes,
        preset=arguments["preset"],
        datasets=tuple(values_of("dataset")),
        settings=parse_settings(params),
        varied=parse_varied(varied),
        device=arguments["device"],
        scopes=tuple(values_of("scope")),
        timeout=arguments["timeout"],
        nodata=arguments["nodata"],
        threads=arguments.get("threads"),
        functions=functions,
        budget=arguments.get("budget"),
        tolerance=parse_tolerance(arguments["rtol"], arguments["atol"], bool(functions)),
        maker=parse_maker(arguments["examples"]),
        rivals=tuple(map(parse_rival, values_of("rival"))),
    )


def parse_maker(word: str | None) -> PlainFunction | None:
    maker = None if word is None else parse_function(word)
    if word is not None and maker is None:
        raise KernelmatchError(
            f"--examples {word} names no function; write it as mine.py:make, or give files "
            "with --input"
        )
    return maker


def _is_trailing(word: str, inputs: list[str], settings: list[str]) -> bool:
    """Return whether a positional word is one more file or setting, and not an operation."""
    if parse_stages(word) != [word]:
        return False  # It is a chain or a plain function.
    return bool((settings and "=" in word) or (inputs and re.search(r"[./\\]", word)))
