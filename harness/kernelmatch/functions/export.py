"""A function and its ports as a plug-in to keep, which needs only the public interface."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import ZipFile

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.text import join_names
from kernelmatch.functions.analysis import accepts_other_sizes, has_sound_probes
from kernelmatch.functions.dims import Dim
from kernelmatch.functions.excerpt import excerpt_for
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import Function
from kernelmatch.functions.ports import HEADER, generate_ports
from kernelmatch.functions.timeout import TooSlowError

_OWN_IMPORTS = ("import numpy as np", "import kernelmatch as km")
_TEMPLATE = '''"""{function} from {origin}, as an operation with {kernels}.

    kernelmatch verify --plugin {file}
    kernelmatch run --plugin {file}
"""

{imports}

{source}

{generator}

@km.operation(
{options}
)
def {reference}({signature}):
{summary}    return {call}


@km.implementation("{operation}", backend="numpy", name="plain", returns=True)
def {plain}(device):
    return {reference}
'''


@dataclass(frozen=True)
class ExportedPlugin:
    text: str
    examples: dict[str, Array]
    """For the .npz file beside it, where random inputs will not do."""
    notes: tuple[str, ...]


def export_plugin(
    study: FunctionInfo, function: Function, origin: Path, operation: str, file: Path
) -> ExportedPlugin:
    excerpt, ports = excerpt_for(origin, study.name), generate_ports(study, function, operation)
    taken = excerpt.names | set(study.arguments.values)

    def unused(name: str) -> str:
        return unused(f"{name}_") if name in taken else name

    maker = unused("make_inputs")
    generator = _random_inputs(study, maker)
    is_random = study.arguments.are_random or (
        study.known_layout is None and _will_do(study, function, generator, maker)
    )
    if not is_random:
        generator = _saved_inputs(study, maker)
    options = {"name": f'"{operation}"', "inputs": maker, "tolerance": '"measured"'}
    if not (is_random and study.dims.is_image):
        options["reference_size"] = repr(study.dims.example_size)
    if study.dims.axis_names:
        options["axes"] = _quoted(study.dims.axis_names)
    if study.behaviour.updates:
        options["updates"] = _quoted(study.behaviour.updates)
    theirs = [each for each in excerpt.imports if each not in _OWN_IMPORTS]
    theirs += ["from pathlib import Path"] * (not is_random)
    summary = (function.__doc__ or "").strip().partition("\n")[0]
    text = _TEMPLATE.format(
        function=study.name,
        origin=origin.name,
        kernels="a kernel for each library" if ports.text else "room for your own kernels",
        file=file.name,
        imports="\n\n".join(filter(None, ["\n".join(dict.fromkeys(theirs)), *_OWN_IMPORTS])),
        source=("\n" if excerpt.body.startswith(("def ", "@")) else "") + excerpt.body,
        generator=generator,
        options="\n".join(f"    {key}={value}," for key, value in options.items()),
        reference=unused("reference"),
        signature=_signature(study),
        summary=f'    """{summary}"""\n' * bool(summary and not {'"', "\\"} & set(summary)),
        call=_call(study),
        operation=operation,
        plain=unused("with_numpy"),
    )
    notes = [
        f"no port for {join_names([b for b in ports.refused if ports.refused[b] == why], 9)}: {why}"
        for why in dict.fromkeys(ports.refused.values())
    ]
    if not is_random:
        notes.append("it runs on its examples at any size; --preset reference shows their own")
    if excerpt.neighbours and origin.parent != file.parent:
        notes.append(
            f"it imports {join_names(excerpt.neighbours)}, so keep it beside {origin.name}"
        )
    text += f"\n\n{ports.text.strip()}\n" * bool(ports.text)
    return ExportedPlugin(text, {} if is_random else study.arguments.arrays, tuple(notes))


def save_examples(examples: Mapping[str, Array], stream: BinaryIO) -> None:
    """As .npz. `np.savez` would take an input named `file` for its own argument."""
    with ZipFile(stream, "w") as archive:
        for name, array in examples.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _will_do(study: FunctionInfo, function: Function, generator: str, name: str) -> bool:
    """Whether the function takes random values as it does its examples."""
    namespace: dict[str, Any] = {}
    exec(HEADER + generator, namespace)
    operation = replace(study.operation(function), inputs=namespace[name])
    with suppress(TooSlowError):
        return accepts_other_sizes(study, operation) and has_sound_probes(operation)
    return False


def _random_inputs(study: FunctionInfo, name: str) -> str:
    ties = study.dims
    lengths = ties.axis_names or ("height", "width")

    def length(tie: Dim) -> str:
        return lengths[tie.size_axis] + (f" + {tie.offset}" if tie.offset else "")

    whole = tuple(map(Dim, range(len(lengths))))
    lines, is_unpacked = [], bool(study.length_names)
    for (key, array), axes in zip(study.arguments.arrays.items(), ties.input_dims, strict=True):
        parts = (length(tie) if tie else str(n) for tie, n in zip(axes, array.shape, strict=True))
        shape, is_unpacked = (
            "shape" if axes == whole else _tuple(parts),
            is_unpacked or axes != whole,
        )
        is_unit = study.arguments.are_random
        made = "rng.random(shape, np.float32)" if is_unit else _random_like(array, shape)
        lines.append(f"        {made},  # {key}")
    arrays = "\n".join(["(", *lines, "    )"]) if lines else "()"
    unpacked = ", ".join(lengths) if len(lengths) > 1 else _tuple(lengths)
    opening = f"    {unpacked} = shape\n" * is_unpacked
    return _generator(name, opening, arrays, study, lambda key: length(ties.length_arguments[key]))


def _random_like(array: Array, shape: str) -> str:
    """Over the range of the example."""
    dtype, kind = f"np.{array.dtype.name}", array.dtype.kind
    if kind == "b":
        return f"rng.random({shape}) < 0.5"
    if kind in "iu":
        return f"rng.integers({array.min()}, {array.max()}, {shape}, {dtype}, endpoint=True)"
    finite = array.real[np.isfinite(array)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    uniform = f"rng.uniform({low:.3g}, {high if high > low else low + 1:.3g}, {shape})"
    made = f"({uniform} + 1j * {uniform})" if kind == "c" else uniform
    return made if array.dtype in (np.float64, np.complex128) else f"{made}.astype({dtype})"


def _saved_inputs(study: FunctionInfo, name: str) -> str:
    if not study.arguments.arrays:
        opening = '    """It takes one size, so `shape` is ignored."""\n'
    else:
        opening = (
            '    """The examples at any `shape`: random values or other sizes do not suit it."""\n'
            '    saved = np.load(Path(__file__).with_suffix(".npz"))\n'
        )
    arrays = _tuple(f'saved["{key}"]' for key in study.arguments.arrays)
    return _generator(name, opening, arrays, study, lambda key: str(study.arguments.values[key]))


def _generator(
    name: str, opening: str, arrays: str, study: FunctionInfo, value_of: Callable[[str], str]
) -> str:
    ending = f"return {arrays}"
    if study.length_names:
        lengths = ", ".join(f'"{key}": {value_of(key)}' for key in study.length_names)
        ending = f"arrays = {arrays}\n    return km.Inputs(arrays, {{{lengths}}})"
    return f"def {name}(shape, rng):\n{opening}    {ending}\n"


def _signature(study: FunctionInfo) -> str:
    parameters = study.arguments.parameters.items()
    defaults = [f"{k}={_literal(k, v)}" for k, v in parameters if k not in study.length_names]
    return ", ".join(
        [*study.arguments.arrays, *defaults, *["*"][: len(study.length_names)], *study.length_names]
    )


def _call(study: FunctionInfo) -> str:
    positional = study.arguments.positional
    named = [f"{key}={key}" for key in study.arguments.values if key not in positional]
    call = f"{study.name}({', '.join([*positional, *named])})"
    behaviour = study.behaviour
    if behaviour.container:
        call = f"tuple({call}{'.values()' * (behaviour.container is dict)})"
    if behaviour.returns_views:
        is_tuple = behaviour.signature.returns_tuple
        return f"tuple(np.array(each) for each in {call})" if is_tuple else f"np.array({call})"
    return call


def _literal(name: str, value: Any) -> str:
    if isinstance(value, np.generic):
        return f"np.{value.dtype.name}({_literal(name, value.item())})"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if not isinstance(value, int | float | complex | str | tuple | None):
        raise KernelmatchError(f"{name}={value!r} cannot be written down; give a number")
    return repr(value)


def _tuple(parts: Iterable[str]) -> str:
    items = list(parts)
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _quoted(names: Iterable[str]) -> str:
    return _tuple(f'"{each}"' for each in names)
