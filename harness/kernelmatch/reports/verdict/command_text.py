"""Writes an `Invocation` as a shell command or a Python call that can be pasted."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping

from kernelmatch.core.ids import STAGE_SEPARATOR
from kernelmatch.core.libraries import BASELINE_BACKEND
from kernelmatch.results.invocation import Argument, Invocation

# Every other keyword of km.run and km.apply has the same name as its option.
_OPTIONS_BY_KEYWORD = {
    "sizes": "--size",
    "datasets": "--dataset",
    "implementations": "--implementation",
    "from_run": "--from",
}


def write_command(verb: str, invocation: Invocation) -> str:
    """Return `kernelmatch VERB ...`, or `km.VERB(...)` if only Python can pass the arguments."""
    if invocation.is_python:
        return _python_command(verb, invocation)
    operation = STAGE_SEPARATOR.join(stage.value for stage in invocation.stages)
    words = ["kernelmatch", verb, _quote_path(operation)]
    for plugin in invocation.plugins:
        words += ["--plugin", _quote_path(plugin.value)]
    for library, rival in invocation.rivals:
        prefix = "" if library == BASELINE_BACKEND else f"{library}="
        words += ["--rival", _quote_path(prefix + rival.value)]
    words += _data_options(verb, invocation)
    if verb == "apply":
        words += ["--out", _quote_path(invocation.out)]
    for name, argument in invocation.options.items():
        words += [_OPTIONS_BY_KEYWORD.get(name, f"--{name}"), shlex.quote(argument.value)]
    return " ".join(words)


def direct_call(invocation: Invocation) -> str:
    """Return the Python call of the user's own function."""
    inputs = map(_python_source, invocation.inputs)
    return _call(invocation.stages[0].value, inputs, _python_sources(invocation.settings))


def _data_options(verb: str, invocation: Invocation) -> Iterator[str]:
    if invocation.inputs:
        yield "--input"
    for index, file in enumerate(invocation.inputs):
        if file.kind == "pattern":
            # The * stays outside the quotes, so that the shell expands it.
            prefix, _, suffix = file.value.rpartition("*")
            yield f"{_quote_path(prefix) if prefix else ''}*{shlex.quote(suffix) if suffix else ''}"
        elif index > 0 and verb != "apply" and not re.search(r"[./]", file.value):
            # `run` would take a later file without a dot or a slash for an operation.
            yield _quote_path(f"./{file.value}")
        else:
            yield _quote_path(file.value)
    for name, argument in invocation.settings.items():
        yield from ("--param", shlex.quote(f"{name}={argument.value}"))


def _quote_path(path: str) -> str:
    """Quote a path for the shell, and keep one that starts with a hyphen from being an option."""
    return shlex.quote(f"./{path}" if path.startswith("-") else path)


def _python_command(verb: str, invocation: Invocation) -> str:
    stages = [_python_source(stage) for stage in invocation.stages]
    args = [_call("km.chain", stages, {}) if len(stages) > 1 else stages[0]]
    inputs = [_python_source(argument) for argument in invocation.inputs]
    settings = _python_sources(invocation.settings)
    kwargs: dict[str, str] = {}
    if verb == "apply":
        args += inputs
        kwargs |= settings
    else:
        if inputs:
            kwargs["inputs"] = f"[{', '.join(inputs)}]"
        if settings:
            kwargs["parameters"] = _call("dict", [], settings)
    if invocation.plugins:
        kwargs["plugins"] = f"[{', '.join(map(_python_source, invocation.plugins))}]"
    if invocation.rivals:
        kwargs["rivals"] = _rivals_source(invocation.rivals)
    options = _python_sources(invocation.options)
    if "examples" in options:
        kwargs["inputs"] = options.pop("examples")
    return _call(f"km.{verb}", args, kwargs | options)


def _rivals_source(rivals: Iterable[tuple[str, Argument]]) -> str:
    by_library: dict[str, list[str]] = {}
    for library, rival in rivals:
        if not library:
            return rival.value
        by_library.setdefault(library, []).append(_python_source(rival))
    lists = {library: f"[{', '.join(sources)}]" for library, sources in by_library.items()}
    entries = ", ".join(f"{library!r}: {source}" for library, source in lists.items())
    return lists[BASELINE_BACKEND] if [*lists] == [BASELINE_BACKEND] else f"{{{entries}}}"


def _call(function: str, args: Iterable[str], kwargs: Mapping[str, str]) -> str:
    arguments = [*args, *(f"{name}={source}" for name, source in kwargs.items())]
    return f"{function}({', '.join(arguments)})"


def _python_sources(arguments: Mapping[str, Argument]) -> dict[str, str]:
    return {name: _python_source(argument) for name, argument in arguments.items()}


def _python_source(argument: Argument) -> str:
    return repr(argument.value) if argument.kind in ("text", "pattern") else argument.value
