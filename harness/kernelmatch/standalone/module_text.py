"""Puts a module together: the user's function, a port for each variant, and their support code."""

import ast
import builtins
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kernelmatch.backends.base import Backend
from kernelmatch.backends.routines import ROUTINE_CLASSES
from kernelmatch.compiler import StandalonePort, write_standalone_port
from kernelmatch.compiler.codegen.layout import WIDTH, as_tuple, fitted, quoted
from kernelmatch.compiler.kernels.gpu import TUNING_SPACE
from kernelmatch.core import __version__
from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.flat_function import users_function
from kernelmatch.core.randomness.generators import GENERATORS_GLOBAL
from kernelmatch.core.search_space import parse_configuration, split_configuration
from kernelmatch.core.text import join_names
from kernelmatch.functions.ports import GLOBALS_SUFFIX
from kernelmatch.plugins.source.syntax import bound_names, outer_reads
from kernelmatch.standalone.embedding import embed, names_read_by, single_imports
from kernelmatch.standalone.entry import PORT_OBJECT, EntryWriter
from kernelmatch.standalone.tidying import (
    imports_used_by,
    renamed,
    sorted_imports,
    with_unused_marked,
)
from kernelmatch.standalone.user_values import SAVED_ARRAYS, UserValues, literal_of
from kernelmatch.standalone.variants import PortVariant


class _Library(NamedTuple):
    """A library's name for people, and its class of device with the runtime's file for that."""

    title: str
    device_class: str
    file: str


_LIBRARIES = {
    "pycuda": _Library("PyCUDA", "PycudaDevice", "pycuda_device"),
    "pyopencl": _Library("PyOpenCL", "OpenclDevice", "opencl_device"),
    "cupy": _Library("CuPy", "CupyDevice", "cupy_device"),
    "numba-cuda": _Library("Numba CUDA", "NumbaCudaDevice", "numba_cuda_device"),
    "numba-cpu": _Library("Numba", "PortDevice", "port"),
}
_SUPPORT_MODULES = (
    "kernelmatch.standalone.runtime.port",
    "kernelmatch.standalone.runtime.checks",
    "kernelmatch.backends.cuda.graphs",
    "kernelmatch.backends.cupy_backend.nvrtc",
)
_SUPPORT_NAMES = re.compile(r"_require_\w+|_new_object|[A-Z]\w+|cupy_module")
"""Generated code takes only such names from the support code, so a variable is never mistaken."""
MADE_BY = "This port was written by kernelmatch"
_LOADING = f'{SAVED_ARRAYS} = dict(np.load(Path(__file__).with_suffix("{GLOBALS_SUFFIX}")))'
_STYLE_EXEMPTIONS = """\
# The ports keep NumPy's order of operations and its rules for NaN, so they must not be simplified.
# ruff: noqa: FURB136, PLR0124, PLR0133, RET504, RUF034, RUF046, RUF100, UP034
# ruff: noqa: SIM108, SIM201, SIM202, SIM208, SIM221, SIM300"""


@dataclass(frozen=True)
class ModuleText:
    """A module's source, and what goes with it."""

    text: str
    global_arrays: dict[str, Array]
    """These go in a file beside it."""
    classes: tuple[str, ...]
    """The user's classes of which it has its own copy."""
    notes: tuple[str, ...]
    copy_notes: tuple[str, ...]
    """These are about what it has taken from the user's files."""


def write_module(
    variants: Sequence[PortVariant], backend: Backend, configuration: str
) -> ModuleText:
    """`configuration` is a tuned one, such as "threads=128 strip=2", or empty for the default."""
    first, library = variants[0], _LIBRARIES[backend.name]
    name, values = first.info.name, UserValues(users_function(first.function))
    entries = [EntryWriter(variant.info, variant.function, values) for variant in variants]
    entry = _the_one_entry(variants, [own.text() for own in entries])
    routines, ports = ROUTINE_CLASSES[backend.name](backend.device), list[StandalonePort]()
    for variant, own in zip(variants, entries, strict=True):
        info, taken = variant.info, {name for port in ports for name in port.names}
        flat, forms = info.with_flat_results(variant.function), own.result_forms
        arguments = flat, info.arguments.values, name, backend.name, routines, forms, taken
        ports.append(write_standalone_port(*arguments))

    global_arrays = {f"{p.globals_name}/{k}": v for p in ports for k, v in p.globals.items()}
    definitions = [*dict.fromkeys(text for port in ports for text in port.definitions)]
    settings = [_settings(name, ports, backend, configuration)]
    settings += _global_arrays(ports)
    global_arrays |= values.arrays
    _define_generators(first, definitions, values)
    generated = [*settings, *map(with_unused_marked, definitions)]
    needs_c_order = any(own.depends_on_layout for own in entries)
    ending = _port_object(first, library, ports, needs_c_order)

    used = names_read_by("\n".join([entry, *values.definitions, *generated, ending]))
    runtime = f"kernelmatch.standalone.runtime.{library.file}"
    modules = *_SUPPORT_MODULES, runtime, type(routines).__module__
    support = embed(filter(_SUPPORT_NAMES.fullmatch, used), modules, _bound_in(settings))
    imports = ["import numpy as np", *support.imports, *(own for p in ports for own in p.imports)]
    imports += ["from pathlib import Path"] if global_arrays else []

    users_names = {name, *_bound_in(values.definitions)}
    users_names |= _bound_in(set(values.imports) - set(imports)) - _bound_in(imports)
    ours = [
        *generated,
        "# The rest is support code, which any port would have.",
        *support.definitions,
        ending,
    ]
    ours, imports = _out_of_the_way(users_names, ours, imports)
    users = [*values.definitions, entry]
    # The user's part comes first, unless one of its defaults is made by the support code.
    needs_support = any("_new_object(" in text for text in values.definitions)
    parts = [*ours, *users] if needs_support else [*users, *ours]
    head = _docstring(variants, ports, backend, values, imports, bool(global_arrays))
    body = "\n\n\n".join([f'__all__ = ["{name}"]', *([_LOADING] if global_arrays else []), *parts])
    imports_text = sorted_imports(
        imports_used_by(body, [*imports, *values.imports]), values.neighbours
    )
    notes = [
        *values.notes,
        *(f"it imports {own}, so keep it beside {own}.py" for own in values.neighbours),
    ]
    if values.classes:
        notes.append(f"it has its own copy of {join_names(sorted(values.classes))}")
    return ModuleText(
        f"{head}\n\n{_STYLE_EXEMPTIONS}\n\n{imports_text}\n\n{body}\n",
        global_arrays,
        tuple(values.classes),
        tuple(note for own in entries for note in own.notes),
        tuple(dict.fromkeys(notes)),
    )


def _the_one_entry(variants: Sequence[PortVariant], texts: Sequence[str]) -> str:
    first = variants[0]
    for variant, text in zip(variants, texts, strict=True):
        if text != texts[0] or variant.info.behaviour.updates != first.info.behaviour.updates:
            raise KernelmatchError(
                f"{first.info.name} takes or gives other things with {variant.label} than with "
                f"{first.label}, so one module cannot serve both; port each with --param"
            )
    return texts[0]


def _settings(
    name: str, ports: Sequence[StandalonePort], backend: Backend, configuration: str
) -> str:
    advice = (
        f"For such a call, use the original, or run `kernelmatch port` on {name} with examples "
        "like it. With --vary NAME=A,B, or --vary dtype=float32,float64, one module serves several"
    )
    lines = [f"HOW_TO_PORT = {quoted(advice)}"]
    chosen = {key: choices[0] for key, choices in TUNING_SPACE.items()}
    if tuned := split_configuration(configuration):
        space = {key: tuple(choices) for key, choices in TUNING_SPACE.items() if key in tuned}
        chosen |= parse_configuration(configuration, space)
    lines += [f"{key} = {chosen[key]}" for key in chosen if any(key in p.tuned for p in ports)]
    if queue := backend.device.queue:
        device = literal_of((queue.device.name.strip(), backend.device.is_gpu))
        lines.append(f"OPENCL_DEVICE = {device}")
    return "\n".join(fitted(lines))


def _global_arrays(ports: Sequence[StandalonePort]) -> Iterator[str]:
    for port in filter(lambda port: port.globals, ports):
        items = (f'"{key}": {SAVED_ARRAYS}["{port.globals_name}/{key}"]' for key in port.globals)
        yield "\n".join(fitted([f"{port.globals_name} = {{{', '.join(items)}}}"]))


def _define_generators(
    variant: PortVariant, definitions: Sequence[str], values: UserValues
) -> None:
    text = "\n".join(definitions)
    used = {
        key: values.global_source(key, generator)
        for key, generator in (variant.operation.generators or {}).items()
        if f"{GENERATORS_GLOBAL}[{literal_of(key)}]" in text
    }
    if used:
        items = ", ".join(f"{literal_of(key)}: {source}" for key, source in used.items())
        values.define(GENERATORS_GLOBAL, f"{{{items}}}")
        values.notes.append(f"it draws from its own copy of {join_names([*used])}")


def _port_object(
    variant: PortVariant, library: _Library, ports: Sequence[StandalonePort], needs_c_order: bool
) -> str:
    pairs = ", ".join(as_tuple([port.guard_name, port.builder_name]) for port in ports)
    arguments = (
        library.device_class,
        f"variants=[{pairs}]",
        f"inputs={literal_of([*variant.info.arguments.arrays])}",
        f"updated={literal_of([*variant.info.behaviour.updates])}",
        *(["needs_c_order=True"] if needs_c_order else []),
    )
    return "\n".join(fitted([f"{PORT_OBJECT} = Port(", *(f"    {own}," for own in arguments), ")"]))


def _bound_in(texts: Iterable[str]) -> set[str]:
    return {name for text in texts for own in ast.parse(text).body for name in bound_names(own)}


def _out_of_the_way(
    users_names: set[str], ours: list[str], imports: list[str]
) -> tuple[list[str], list[str]]:
    """Rename each definition, import or built-in of ours that has a name of the user's."""
    read = {name for text in ours for name in _global_reads(text)} & {*dir(builtins)}
    imports = imports + [f"from builtins import {name}" for name in sorted(read & users_names)]
    new_names = {name: f"{name}_" for name in users_names & _bound_in([*ours, *imports])}
    statements: Any = ast.parse("\n".join(imports)).body
    lines = []
    for name, line in (pair for own in statements for pair in single_imports(own)):
        if name in new_names and (name == "np" or line.startswith(f"import {name}.")):
            raise KernelmatchError(f"a module needs the name {name} for itself; rename your {name}")
        lines.append(f"{line.partition(' as ')[0]} as {name}_" if name in new_names else line)
    return [renamed(text, new_names) for text in ours], lines


def _global_reads(text: str) -> Iterator[str]:
    for statement in ast.parse(text).body:
        yield from (read.name for read in outer_reads(statement))


def _docstring(
    variants: Sequence[PortVariant],
    ports: Sequence[StandalonePort],
    backend: Backend,
    values: UserValues,
    imports: Sequence[str],
    has_globals: bool,
) -> str:
    name, title = variants[0].info.name, _LIBRARIES[backend.name].title
    origin = f" from {values.origin.name}" if values.origin else ""
    needs = ["NumPy", title + (" with nvcc" if backend.name == "pycuda" else "")]
    text = "\n".join([*imports, *(own for port in ports for own in port.definitions)])
    if "library.require(" in text:
        needs.append("NVIDIA's libraries" + " through CuPy" * (backend.name != "cupy"))
    needs += ["SciPy"] if re.search(r'import scipy|"scipy\.', text) else []
    needs += [f"{own}.py" for own in values.neighbours]
    needs += [f"the {GLOBALS_SUFFIX} file beside it"] if has_globals else []
    device = backend.device.name + ("" if backend.device.is_gpu else " (CPU)")
    takes = "; or ".join(
        dict.fromkeys(_describe_inputs(own.info.arguments.arrays) for own in variants)
    )
    sentences = [
        f"It needs {join_names(needs, 9)}.",
        f"It was verified on {device}{f', for {takes}' if takes else ''}.",
        "Any call that it does not cover raises a TypeError or a ValueError.",
    ]
    if on_host := [*dict.fromkeys(label for port in ports for label in port.on_host)]:
        sentences.append(f"These calls run in NumPy: {'; '.join(on_host)}.")
    if updates := variants[0].info.behaviour.updates:
        sentences.insert(2, f"It updates {join_names(updates, 9)} in place.")
    sentences.insert(0, f"{MADE_BY} {__version__}.")
    summary = f"{name}{origin}, ported to {title}."
    paragraphs = (re.sub(r'["\\]|[^\w -~]', "_", own) for own in (summary, " ".join(sentences)))
    return '"""' + "\n\n".join(textwrap.fill(own, WIDTH - 3) for own in paragraphs) + '\n"""'


def _describe_inputs(arrays: Mapping[str, Any]) -> str:
    names: dict[str, list[str]] = {}
    for name, array in arrays.items():
        names.setdefault(f"{array.ndim}-D {array.dtype}", []).append(name)
    return ", and ".join(f"{kind} {join_names(own, 9)}" for kind, own in names.items())
