"""Write the body of an exported plug-in's generator that calls the user's maker."""

from pathlib import Path

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.flat_function import FlatFunction, users_function
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.functions.arguments import declared_arguments
from kernelmatch.functions.export_names import ExportNames
from kernelmatch.functions.flat_source import leaf_sources
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import Function
from kernelmatch.functions.maker import MadeExamples


def maker_statements(
    info: FunctionInfo,
    function: Function,
    maker: PlainFunction,
    examples: MadeExamples,
    names: ExportNames,
) -> list[str]:
    form = examples.bind(info.dims.example_size).form
    options = examples.maker.as_keywords(examples.options)
    keywords = [f"{key}={names.source_of(value, key)}" for key, value in options.items()]
    call = f"{names.in_file(Path(maker.path), maker.own_name)}({', '.join(['*shape', *keywords])})"
    if isinstance(form, tuple):
        made = list(form)
        lines = [f"made = {call}", *(f'{key} = made["{key}"]' for key in made)]
    else:
        declared = declared_arguments(info.name, examples.function, form or 1)
        made = [arg.name for arg in declared][: form or 1]
        lines = [f"({made[0]},) = {call}" if form == 1 else f"{', '.join(made)} = {call}"]

    sources = {name: name for name in made}
    if isinstance(function, FlatFunction):
        sources = dict(
            pair for arg in made for pair in leaf_sources(function, arg, names.source_of)
        )
    if missing := [name for name in info.arguments.arrays if name not in sources]:
        raise KernelmatchError(
            f"{missing[0]} does not come from {maker.name}, so a plug-in cannot make it; let "
            f"{maker.name} return every argument of {users_function(function).__qualname__} "
            "that holds an array"
        )
    arrays = "".join(f"{sources[name]}, " for name in info.arguments.arrays).rstrip()
    if len(info.arguments.arrays) > 1:
        arrays = arrays.removesuffix(",")
    given = [name for name in info.arguments.parameters if name in info.arguments.given]
    parameters = ", ".join(f'"{name}": {sources[name]}' for name in given if name in sources)
    return [*lines, f"return km.Inputs(({arrays}), {{{parameters}}})"]
