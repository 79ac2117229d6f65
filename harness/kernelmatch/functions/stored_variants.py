"""Save a function that has a maker or several dtypes as a plug-in, and load that in a worker."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from kernelmatch.core.definitions import Definition, Implementation
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.core.tracebacks import DEFINITIONS_GLOBAL
from kernelmatch.functions.definitions import unported_implementations
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import FunctionLoader, pickle_if_flat, unpickle_if_flat
from kernelmatch.functions.made_analysis import made_operation
from kernelmatch.functions.made_function import MadeFunction, MadeVariant, MakerRequest
from kernelmatch.functions.ports import PORT_IMPORTS, give_generators
from kernelmatch.functions.rivals import NamedRival, rival_implementations
from kernelmatch.functions.variants import FunctionVariant, join_variants
from kernelmatch.functions.wrapping import PortedVariant
from kernelmatch.plugins.loader import load_path
from kernelmatch.workloads.problem_store import load_mapped, save_mapped

_VARIANTS_FOLDER = "variants"
_PLUGIN = f"""\
from kernelmatch.functions.stored_variants import load_variant_definitions

{DEFINITIONS_GLOBAL} = load_variant_definitions(__file__)
"""


@dataclass(frozen=True)
class VariedFunction:
    """What a function's variants have in common."""

    plain: PlainFunction
    maker_request: MakerRequest | None
    dataset: str
    device: str | None
    rivals: tuple[NamedRival, ...]


class _StoredVariant(NamedTuple):
    """What each worker needs of a variant, apart from the maker."""

    options: Mapping[str, Any]
    info: FunctionInfo
    refused_ports: Mapping[str, str]
    ports_file: str
    """The path is empty if there are no ports. Variants with the same ports share a file."""
    pickled_flat: bytes
    as_parameters: frozenset[str]


def save_variants(varied: VariedFunction, variants: Sequence[PortedVariant], plugin: Path) -> None:
    """Write the plug-in, and what it loads into the folder around it."""
    folder, files, stored = plugin.parent, {"": ""}, []
    (folder / _VARIANTS_FOLDER).mkdir()
    for index, variant in enumerate(variants):
        ports = variant.ports
        if ports.text not in files or ports.global_arrays:
            # Each has the plug-in's name, by which a run file knows a source that may be private.
            file = folder / f"{folder.name}_{index}" / plugin.name
            file.parent.mkdir()
            ports.write(file, f"{PORT_IMPORTS}\n")
            files[ports.text] = str(file)
        leaves = variant.examples.as_parameters if isinstance(variant, MadeVariant) else frozenset()
        code = ports.refused, files[ports.text], pickle_if_flat(variant.function)
        stored.append(_StoredVariant(variant.options, variant.info, *code, leaves))
    save_mapped(varied, folder)
    # These may hold the user's own types, which can be unpickled only once their file is loaded.
    save_mapped(stored, folder / _VARIANTS_FOLDER)
    plugin.write_text(_PLUGIN, encoding="utf-8")


def load_variant_definitions(plugin_file: str) -> list[Definition]:
    """Return the definitions that `save_variants` stored. Generated plug-ins call it."""
    folder, loader = Path(plugin_file).parent, FunctionLoader()
    varied: VariedFunction = load_mapped(folder)
    made = MadeFunction(varied.maker_request, loader) if varied.maker_request else None
    with in_plugin_cwd():
        own_code = loader.load(varied.plain)
    stored: list[_StoredVariant] = load_mapped(folder / _VARIANTS_FOLDER)
    files = dict.fromkeys(variant.ports_file for variant in stored)
    ports = {file: load_path(Path(file)) if file else [] for file in files}
    variants = []
    for index, (options, info, refused, file, pickled_flat, as_parameters) in enumerate(stored):
        function = unpickle_if_flat(pickled_flat, own_code)
        if made and made.default_size:
            examples = replace(made.examples_by_variant()[index], as_parameters=as_parameters)
            operation = made_operation(examples, info, function, max(made.sizes, key=math.prod))
            generator = operation.inputs
        else:
            operation = info.operation(function)
            generator = next((dataset.generate for dataset in info.datasets()), operation.inputs)
        own_ports = [port for port in ports[file] if isinstance(port, Implementation)]
        give_generators(own_ports, operation.generators)
        implementations = [
            *unported_implementations(info, function, refused, varied.device),
            *own_ports,
            *rival_implementations(varied.rivals, info, function, loader, varied.device),
        ]
        variants.append(
            FunctionVariant(options, info.arguments, operation, generator, implementations)
        )
    return join_variants(variants, varied.dataset, varied.device)
