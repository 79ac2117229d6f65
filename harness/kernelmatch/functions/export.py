"""Write a function and its ports as a stand-alone plug-in, for `kernelmatch new --from`.

The plug-in uses only the public interface, so the user can keep it and edit it.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import ZipFile

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.text import join_names
from kernelmatch.functions.analysis import can_be_probed
from kernelmatch.functions.dims import Dim
from kernelmatch.functions.excerpt import excerpt_for
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import Function
from kernelmatch.functions.ports import PORT_IMPORTS, GeneratedPorts

_OUR_IMPORTS = ("import numpy as np", "import kernelmatch as km")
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
{docstring}    return {call}


@km.implementation("{operation}", backend="numpy", name="plain", returns=True)
def {plain}(device):
    return {reference}
'''


@dataclass(frozen=True)
class ExportedPlugin:
    """The source of an exported plug-in, and what goes with it."""

    text: str
    examples: dict[str, Array]
    """These go in an .npz file beside the plug-in. There are none if random inputs will do."""
    notes: tuple[str, ...]


def export_plugin(
    info: FunctionInfo,
    ports: GeneratedPorts,
    function: Function,
    origin: Path,
    operation: str,
    target: Path,
) -> ExportedPlugin:
    """Return the plug-in for a function from the file `origin`, to be saved as `target`."""
    excerpt = excerpt_for(origin, info.name)
    taken_names = excerpt.names | set(info.arguments.values)

    def unused(name: str) -> str:
        return unused(f"{name}_") if name in taken_names else name

    generator_name = unused("make_inputs")
    generator = _random_generator(info, generator_name)
    is_random = info.arguments.are_random or (
        info.has_probes and _accepts_generator(info, function, generator, generator_name)
    )
    imports = [line for line in excerpt.imports if line not in _OUR_IMPORTS]
    if not is_random:
        generator = _saved_examples_generator(info, generator_name)
        imports.append("from pathlib import Path")
    import_groups = ["\n".join(dict.fromkeys(imports)), *_OUR_IMPORTS]
    starts_with_function = excerpt.body.startswith(("def ", "@"))
    text = _TEMPLATE.format(
        function=info.name,
        origin=origin.name,
        kernels="a kernel for each library" if ports.text else "room for your own kernels",
        file=target.name,
        imports="\n\n".join(group for group in import_groups if group),
        source=f"\n{excerpt.body}" if starts_with_function else excerpt.body,
        generator=generator,
        options=_operation_options(info, operation, generator_name, is_random),
        reference=unused("reference"),
        signature=_reference_signature(info),
        docstring=_docstring_line(function),
        call=_reference_call(info),
        operation=operation,
        plain=unused("with_numpy"),
    )
    if ports.text:
        text += f"\n\n{ports.text.strip()}\n"

    notes = _refusal_notes(ports.refused)
    if not is_random:
        notes.append("it runs on its examples at any size; --preset reference shows their own")
    if excerpt.neighbours and origin.parent != target.parent:
        neighbours = join_names(excerpt.neighbours)
        notes.append(f"it imports {neighbours}, so keep it beside {origin.name}")
    return ExportedPlugin(text, {} if is_random else info.arguments.arrays, tuple(notes))


def save_examples(examples: Mapping[str, Array], stream: BinaryIO) -> None:
    """Write an .npz file. `np.savez` would mistake an input named `file` for its own argument."""
    with ZipFile(stream, "w") as archive:
        for name, array in examples.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _refusal_notes(refused: Mapping[str, str]) -> list[str]:
    backends_by_reason: dict[str, list[str]] = {}
    for backend, reason in refused.items():
        backends_by_reason.setdefault(reason, []).append(backend)
    return [
        f"no port for {join_names(backends, 9)}: {reason}"
        for reason, backends in backends_by_reason.items()
    ]


def _accepts_generator(info: FunctionInfo, function: Function, source: str, name: str) -> bool:
    """Return whether the function works as well on this generator's inputs as on its examples."""
    namespace: dict[str, Any] = {}
    exec(PORT_IMPORTS + source, namespace)
    return can_be_probed(info, replace(info.operation(function), inputs=namespace[name]))


def _random_generator(info: FunctionInfo, name: str) -> str:
    """Return the source of a generator of random inputs with the examples' dtypes and ranges."""
    dims = info.dims
    axis_names = dims.axis_names or ("height", "width")
    whole_size = tuple(Dim(axis) for axis in range(len(axis_names)))

    def length_source(dim: Dim) -> str:
        return axis_names[dim.size_axis] + (f" + {dim.offset}" if dim.offset else "")

    lines = []
    for (key, array), array_dims in zip(
        info.arguments.arrays.items(), dims.input_dims, strict=True
    ):
        axes = zip(array_dims, array.shape, strict=True)
        lengths = [length_source(dim) if dim else str(length) for dim, length in axes]
        shape = "shape" if array_dims == whole_size else _tuple_source(lengths)
        if info.arguments.are_random:
            lines.append(f"        rng.random(shape, np.float32),  # {key}")
        else:
            lines.append(f"        {_random_array_source(array, shape)},  # {key}")
    arrays = "\n".join(["(", *lines, "    )"]) if lines else "()"

    preamble = ""
    if info.length_names or any(array_dims != whole_size for array_dims in dims.input_dims):
        targets = ", ".join(axis_names) if len(axis_names) > 1 else _tuple_source(axis_names)
        preamble = f"    {targets} = shape\n"
    arguments = {key: length_source(dims.length_arguments[key]) for key in info.length_names}
    return _generator_source(name, preamble, arrays, arguments)


def _random_array_source(example: Array, shape: str) -> str:
    dtype, kind = f"np.{example.dtype.name}", example.dtype.kind
    if kind == "b":
        return f"rng.random({shape}) < 0.5"
    if kind in "iu":
        return f"rng.integers({example.min()}, {example.max()}, {shape}, {dtype}, endpoint=True)"
    finite = example.real[np.isfinite(example)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    uniform = f"rng.uniform({low:.3g}, {high if high > low else low + 1:.3g}, {shape})"
    source = f"({uniform} + 1j * {uniform})" if kind == "c" else uniform
    return source if example.dtype in (np.float64, np.complex128) else f"{source}.astype({dtype})"


def _saved_examples_generator(info: FunctionInfo, name: str) -> str:
    """Return the source of a generator that ignores the size and loads the examples."""
    if info.arguments.arrays:
        preamble = (
            '    """Ignore `shape`: random values or other sizes do not suit the function."""\n'
            '    saved = np.load(Path(__file__).with_suffix(".npz"))\n'
        )
    else:
        preamble = '    """The function takes one size, so `shape` is ignored."""\n'
    arrays = _tuple_source(f'saved["{key}"]' for key in info.arguments.arrays)
    arguments = {key: str(info.arguments.values[key]) for key in info.length_names}
    return _generator_source(name, preamble, arrays, arguments)


def _generator_source(
    name: str, preamble: str, arrays: str, length_arguments: Mapping[str, str]
) -> str:
    head = f"def {name}(shape, rng):\n{preamble}"
    if not length_arguments:
        return f"{head}    return {arrays}\n"
    items = ", ".join(f'"{key}": {source}' for key, source in length_arguments.items())
    return f"{head}    arrays = {arrays}\n    return km.Inputs(arrays, {{{items}}})\n"


def _operation_options(info: FunctionInfo, operation: str, generator: str, is_random: bool) -> str:
    options = {"name": f'"{operation}"', "inputs": generator, "tolerance": '"measured"'}
    if not (is_random and info.dims.is_image):
        options["reference_size"] = repr(info.dims.example_size)
    if info.dims.axis_names:
        options["axes"] = _tuple_source(f'"{name}"' for name in info.dims.axis_names)
    if info.behaviour.updates:
        options["updates"] = _tuple_source(f'"{name}"' for name in info.behaviour.updates)
    return "\n".join(f"    {key}={value}," for key, value in options.items())


def _reference_signature(info: FunctionInfo) -> str:
    parts = list(info.arguments.arrays)
    for name, value in info.arguments.parameters.items():
        if name not in info.length_names:
            parts.append(f"{name}={_literal(name, value)}")
    if info.length_names:
        parts += ["*", *info.length_names]
    return ", ".join(parts)


def _docstring_line(function: Function) -> str:
    """Return the first line of the function's docstring, unless it would need escaping."""
    summary = (function.__doc__ or "").strip().partition("\n")[0]
    if not summary or '"' in summary or "\\" in summary:
        return ""
    return f'    """{summary}"""\n'


def _reference_call(info: FunctionInfo) -> str:
    positional, behaviour = info.arguments.positional, info.behaviour
    keywords = [f"{key}={key}" for key in info.arguments.values if key not in positional]
    call = f"{info.name}({', '.join([*positional, *keywords])})"
    if behaviour.container is dict:
        call = f"tuple({call}.values())"
    elif behaviour.container is list:
        call = f"tuple({call})"
    if not behaviour.returns_views:
        return call
    if behaviour.signature.returns_tuple:
        return f"tuple(np.array(result) for result in {call})"
    return f"np.array({call})"


def _literal(name: str, value: Any) -> str:
    if isinstance(value, np.generic):
        return f"np.{value.dtype.name}({_literal(name, value.item())})"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if not isinstance(value, int | float | complex | str | tuple | None):
        raise KernelmatchError(f"{name}={value!r} cannot be written as source; give a number")
    return repr(value)


def _tuple_source(items: Iterable[str]) -> str:
    items = list(items)
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
