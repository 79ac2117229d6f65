"""Write a function and its ports as a stand-alone plug-in, for `kernelmatch new --from`.

The plug-in uses only the public interface, so the user can keep it and edit it.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.flat_function import FlatFunction, users_function
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.core.randomness.generators import GENERATORS_GLOBAL
from kernelmatch.core.randomness.reseeding import generators_used_by
from kernelmatch.core.sizes import Size
from kernelmatch.core.text import join_names
from kernelmatch.core.units import format_size
from kernelmatch.functions.analysis import can_be_probed
from kernelmatch.functions.dims import Dim
from kernelmatch.functions.excerpt import excerpt_for
from kernelmatch.functions.export_maker import maker_statements
from kernelmatch.functions.export_names import ExportNames
from kernelmatch.functions.flat_source import FlatSource
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import Function
from kernelmatch.functions.maker import MadeExamples
from kernelmatch.functions.ports import PORT_IMPORTS, GeneratedPorts

_OUR_IMPORTS = ("import numpy as np", "import kernelmatch as km")
_TEMPLATE = '''"""{function} from {origin}, as an operation with {kernels}.

    kernelmatch verify --plugin {file}{size_option}
    kernelmatch run --plugin {file}{size_option}
"""

{imports}

{source}

{generator}

@km.operation(
{options}
)
def {reference}({signature}):
{docstring}{body}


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
    global_arrays: Mapping[str, Array]
    notes: tuple[str, ...]
    size_option: str
    """The commands that try the plug-in end with this."""


class ExportedMaker(NamedTuple):
    """A maker that takes a size, and so becomes the plug-in's generator."""

    plain: PlainFunction
    examples: MadeExamples
    reference_size: Size
    is_users_size: bool


def export_plugin(
    info: FunctionInfo,
    ports: GeneratedPorts,
    function: Function,
    plain: PlainFunction,
    operation: str,
    target: Path,
    maker: ExportedMaker | None = None,
) -> ExportedPlugin:
    """Return the plug-in for the function in `plain`'s file, to be saved as `target`."""
    origin, own_code = Path(plain.path), users_function(function)
    names = ExportNames(origin)
    is_method = "." in plain.own_name and own_code is not function
    called = names.source_of(own_code) if is_method else names.in_file(origin, plain.own_name)
    body, signature = (
        _reference_body(info, function, called, names),
        _reference_signature(info, names),
    )
    maker_body = maker and maker_statements(info, function, maker.plain, maker.examples, names)
    excerpt = excerpt_for(origin, *names.copied)
    taken_names = excerpt.names | set(info.arguments.values)

    def unused(name: str) -> str:
        return unused(f"{name}_") if name in taken_names else name

    generator_name = unused("make_inputs")
    imports = [line for line in (*excerpt.imports, *names.imports) if line not in _OUR_IMPORTS]
    needs_examples = False
    if maker_body:
        generator = f"def {generator_name}(shape, rng):\n{_indented(maker_body)}\n"
    else:
        generator = _random_generator(info, generator_name)
        needs_examples = not info.arguments.are_random and not (
            info.has_probes and _accepts_generator(info, function, generator, generator_name)
        )
    if needs_examples:
        generator = _saved_examples_generator(info, generator_name)
        imports.append("from pathlib import Path")
    import_groups = ["\n".join(dict.fromkeys(imports)), *_OUR_IMPORTS]
    starts_with_function = excerpt.body.startswith(("def ", "@", "class "))
    # The default preset takes a sixteenth of a single length, which may leave a grid of 4x4.
    size_option = ""
    if maker and maker.is_users_size:
        size_option = f" --size {format_size(maker.reference_size)}"
    text = _TEMPLATE.format(
        function=info.name,
        origin=origin.name,
        kernels="generated kernels" if ports.text else "room for your own kernels",
        file=target.name,
        size_option=size_option,
        imports="\n\n".join(group for group in import_groups if group),
        source=f"\n{excerpt.body}" if starts_with_function else excerpt.body,
        generator=generator,
        options=_operation_options(
            info, function, operation, generator_name, needs_examples, maker
        ),
        reference=unused("reference"),
        signature=signature,
        docstring=_docstring_line(own_code),
        body=_indented(body),
        operation=operation,
        plain=unused("with_numpy"),
    )
    if ports.text:
        if f"{GENERATORS_GLOBAL}[" in ports.text:
            text += f"\n\n{GENERATORS_GLOBAL} = {unused('reference')}.generators\n"
        text += f"\n\n{ports.text_for_file().strip()}\n"

    notes = _refusal_notes(ports.refused)
    if needs_examples:
        notes.append("it runs on its examples at any size; --preset reference shows their own")
    if excerpt.neighbours and origin.parent != target.parent:
        neighbours = join_names(excerpt.neighbours)
        notes.append(f"it imports {neighbours}, so keep it beside {origin.name}")
    notes += [
        f"it imports {name}, so keep it beside {name}.py" for name in sorted(names.neighbours)
    ]
    examples = info.arguments.arrays if needs_examples else {}
    return ExportedPlugin(text, examples, ports.global_arrays, tuple(notes), size_option)


def _indented(lines: Iterable[str]) -> str:
    return "\n".join(f"    {line}" for line in lines)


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


def _operation_options(
    info: FunctionInfo,
    function: Function,
    operation: str,
    generator: str,
    needs_examples: bool,
    maker: ExportedMaker | None,
) -> str:
    options = {"name": f'"{operation}"', "inputs": generator, "tolerance": '"measured"'}
    size, axes = info.dims.example_size, info.dims.axis_names
    if maker:
        size, axes = maker.reference_size, maker.examples.maker.axes_for([maker.reference_size])
    if needs_examples or axes:
        options["reference_size"] = repr(size)
    named = {"axes": axes, "updates": info.behaviour.updates}
    named["step_counts"] = tuple(name for name in info.step_counts if name not in axes)
    for key, names in named.items():
        if names:
            options[key] = _tuple_source(f'"{name}"' for name in names)
    if info.step_lengths:
        options["step_counts"] = json.dumps(info.step_lengths)
    if generators_used_by(function, info.arguments.parameters) is not None:
        options["draws"] = "True"
    return "\n".join(f"    {key}={value}," for key, value in options.items())


def _reference_signature(info: FunctionInfo, names: ExportNames) -> str:
    parts = list(info.arguments.arrays)
    for name, value in info.arguments.parameters.items():
        if name not in info.length_names:
            parts.append(f"{name}={names.source_of(value, name)}")
    if info.length_names:
        parts += ["*", *info.length_names]
    return ", ".join(parts)


def _docstring_line(function: Function) -> str:
    """Return the first line of the function's docstring, unless it would need escaping."""
    summary = (function.__doc__ or "").strip().partition("\n")[0]
    if not summary or '"' in summary or "\\" in summary:
        return ""
    return f'    """{summary}"""\n'


def _reference_body(
    info: FunctionInfo, function: Function, called: str, names: ExportNames
) -> list[str]:
    flat = info.with_flat_results(function)
    if not isinstance(flat, FlatFunction):
        return [f"return {_reference_call(info, called)}"]
    source = FlatSource(flat, list(info.arguments.values), called, names.source_of)
    lines, results = source.call_lines + source.copy_lines, source.results
    if info.behaviour.returns_views:
        # An updated input that is handed back must stay itself, or it would be one more result.
        handed_back = dict(enumerate(flat.layout.handed_back))
        results = [
            result if handed_back.get(n) in info.behaviour.updates else f"np.array({result})"
            for n, result in enumerate(results)
        ]
    is_tuple = info.behaviour.signature.returns_tuple or len(results) > 1
    return (
        [*lines, f"return {_tuple_source(results) if is_tuple else results[0]}"]
        if results
        else lines
    )


def _reference_call(info: FunctionInfo, called: str) -> str:
    positional, behaviour = info.arguments.positional, info.behaviour
    keywords = [f"{key}={key}" for key in info.arguments.values if key not in positional]
    call = f"{called}({', '.join([*positional, *keywords])})"
    if behaviour.container is dict:
        call = f"tuple({call}.values())"
    elif behaviour.container is list:
        call = f"tuple({call})"
    if not behaviour.returns_views:
        return call
    if behaviour.signature.returns_tuple:
        return f"tuple(np.array(result) for result in {call})"
    return f"np.array({call})"


def _tuple_source(items: Iterable[str]) -> str:
    items = list(items)
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
