"""Options that several commands share."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.parameter_values import parse_settings, parse_varied
from kernelmatch.core.plain_functions import name_stages, parse_stages
from kernelmatch.core.plugin_sources import PluginSources, TunedConfiguration
from kernelmatch.core.scopes import SCOPES
from kernelmatch.core.selection import DEFAULT_TIMEOUT, Selection
from kernelmatch.core.sizes import parse_size
from kernelmatch.core.stated_tolerance import parse_tolerance

__all__ = ["DEFAULT_TIMEOUT"]

OWN_PROCESS = object()
"""The context's `obj` when the command is the program, and so answers for its signals."""


def _repeatable(flag: str, metavar: str, text: str) -> object:
    return typer.Option(flag, metavar=metavar, help=f"{text} Repeatable.", show_default=False)


Operations = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[OP]...",
        help="A name, or a function as FILE.py:NAME. Default: those in --plugin, or else all.",
    ),
]
Backends = Annotated[list[str] | None, _repeatable("--backend", "NAME", f"{', '.join(BACKENDS)}.")]
Implementations = Annotated[
    list[str] | None, _repeatable("--implementation", "NAME", "As plain, or log10/cupy/plain.")
]
Plugins = Annotated[list[str] | None, _repeatable("--plugin", "PATH", "Your own file or folder.")]
Inputs = Annotated[
    list[str] | None,
    _repeatable(
        "--input", "FILE", "The operation's inputs in order; for a stack, a folder or glob."
    ),
]
Sizes = Annotated[
    list[str] | None,
    _repeatable("--size", "HxW", "Or a length for each axis, in place of the preset's sizes."),
]
Preset = Annotated[str, typer.Option("--preset", metavar="NAME", help="quick, reference or sweep.")]
Datasets = Annotated[list[str] | None, _repeatable("--dataset", "NAME", "Such as noise.")]
Parameters = Annotated[list[str] | None, _repeatable("--param", "NAME=VALUE", "Such as dx=30.")]
Varied = Annotated[
    list[str] | None, _repeatable("--vary", "NAME=A,B", "Compare values, as dtype=float32,float64.")
]
Scopes = Annotated[list[str] | None, _repeatable("--scope", "NAME", f"{', '.join(SCOPES)}.")]
Device = Annotated[
    str | None,
    typer.Option(
        "--device", metavar="ID", help="A card or OpenCL device: its number or part of its name."
    ),
]
Timeout = Annotated[
    float,
    typer.Option(
        "--timeout", metavar="SECONDS", help="The most that one compile or call may take."
    ),
]
Nodata = Annotated[
    float | None,
    typer.Option("--nodata", metavar="VALUE", help="The value that marks a raster's holes."),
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
    typer.Option("--threads", metavar="N", help="Use N cores, to answer for a smaller machine."),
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
    following: list[str], inputs: list[str], params: list[str]
) -> tuple[list[str], list[str]]:
    """An option takes one value, so the rest of `--input *.fits` or `--param a=1 b=2` trails."""
    pairs = [w for w in following if params and re.match(r"\w+=", w) and not os.path.lexists(w)]
    files = [word for word in following if word not in pairs]
    if files and len(inputs) > 1:
        raise KernelmatchError(
            "the order of the inputs is unclear; give them all after one --input, "
            "or each after its own"
        )
    return inputs + files, params + pairs


def build_selection(given: Mapping[str, Any]) -> Selection:
    """From a command's own arguments, which have the names that `run` gives them."""
    listed = defaultdict(list, {k: v for k, v in given.items() if isinstance(v, list)})
    # Words such as b=2 trail --param if it was given, and otherwise --vary.
    owner = "param" if listed["param"] else "vary"
    words, inputs, params = listed["operations"], listed["inputs"], listed[owner]
    names = [word for word in words if parse_stages(word) == [word]]
    trailing = [w for w in names if (params and "=" in w) or (inputs and re.search(r"[./\\]", w))]
    operations, functions = name_stages(
        [parse_stages(word) for word in words if word not in trailing]
    )
    inputs, listed[owner] = assign_trailing_words(trailing, inputs, params)
    sizes, tuned = tuple(map(parse_size, listed["size"])), tuple[TunedConfiguration, ...]()
    if given.get("from_run"):
        from kernelmatch.results.tuned_configurations import require_tuned_configurations

        tuned = require_tuned_configurations(given["from_run"], sizes)
    return Selection(
        sources=PluginSources(tuple(listed["plugin"]), tuned=tuned),
        operations=operations,
        backends=tuple(listed["backend"]),
        implementations=tuple(listed["implementation"]),
        inputs=tuple(inputs),
        sizes=sizes,
        preset=given["preset"],
        datasets=tuple(listed["dataset"]),
        settings=parse_settings(listed["param"]),
        varied=parse_varied(listed["vary"]),
        device=given["device"],
        scopes=tuple(listed["scope"]),
        timeout=given["timeout"],
        nodata=given["nodata"],
        threads=given.get("threads"),
        functions=functions,
        budget=given.get("budget"),
        tolerance=parse_tolerance(given.get("rtol"), given.get("atol"), bool(functions)),
    )
