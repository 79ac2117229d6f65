"""Writes the pytest file that compares a module with the original. It needs no harness either."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.compiler.codegen.layout import fitted
from kernelmatch.core.arrays import Array
from kernelmatch.core.flat_function import users_function
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.core.selection import Selection
from kernelmatch.functions.arguments import declared_arguments
from kernelmatch.standalone.checking import PassedProblem
from kernelmatch.standalone.user_values import UserValues, literal_of
from kernelmatch.standalone.variants import PortVariant
from kernelmatch.verification.step_counts import step_counts_in

_TEMPLATE = Path(__file__).with_name("module_test.py.txt")
_MARGIN = 100
"""Another machine rounds otherwise, so it may be this many times as far off as this one was."""
_EXPLANATION = """\
# In each case, floats may differ by `tolerance` times an array's largest value, and integers not at
# all. Where rounding decides a threshold or a tie, `excused` elements may differ by more."""


class ModuleTest(NamedTuple):
    """The source of a test, and the examples that go in an .npz file beside it."""

    text: str
    examples: dict[str, Array]


def write_test(
    selection: Selection,
    target: Path,
    variants: Sequence[PortVariant],
    passed: Sequence[PassedProblem],
) -> ModuleTest:
    """`target` is the module, and the selection's functions must all be in files."""

    def place(plain: PlainFunction | None) -> str:
        path = plain and os.path.relpath(plain.path, target.parent)
        return literal_of(plain and (path, plain.own_name))

    (function,), examples = selection.functions, dict[str, Array]()
    lines = [
        f"PORTED = {literal_of(target.name)}",
        f"ORIGINAL = {place(function)}",
        f"MAKER = {place(selection.maker)}",
        *_EXPLANATION.splitlines(),
        "CASES = [",
    ]
    for number, (variant, own) in enumerate(zip(variants, passed, strict=True)):
        case, values = _case(variant, own), UserValues(variant.function)
        if not variant.made:
            arrays = dict(zip(variant.operation.input_names, own.problem.arrays, strict=True))
            examples |= {f"{number}/{name}": array for name, array in arrays.items()}
            case |= {"saved": number, "arrays": [*arrays]}
        items = (f'        "{key}": {values.source_of(value)},' for key, value in case.items())
        lines += ["    {", *items, "    },"]
    template = _TEMPLATE.read_text(encoding="utf-8").replace("FUNCTION", function.name)
    head, _, rest = template.partition("\nSETTINGS\n")
    return ModuleTest("\n".join([head, *fitted([*lines, "]"]), rest]), examples)


def _case(variant: PortVariant, passed: PassedProblem) -> dict[str, Any]:
    info, made, problem = variant.info, variant.made, passed.problem
    declared = declared_arguments(info.name, users_function(variant.function), len(problem.arrays))
    parameters = {arg.name: problem.parameters.get(arg.name, ...) for arg in declared}
    names = {*variant.settings, *step_counts_in(variant.operation, problem.parameters)}
    names = names - made.options.keys() if made else {*info.arguments.given, *names}
    case: dict[str, Any] = {
        "parameters": {k: v for k, v in parameters.items() if k in names and v is not ...},
    }
    if made:
        size = passed.size if variant.takes_size else ()
        case |= {"size": size, "options": made.maker.as_keywords(made.options)}
        case |= {"cast": variant.cast.name} if variant.cast else {}
    else:
        positional = [name for name in info.arguments.positional if name in parameters]
        case["parameters"] |= {k: parameters[k] for k in positional if parameters[k] is not ...}
        case["positional"] = positional
    excused = 2 * problem.count_excused(passed.results)
    return case | {"tolerance": _tolerance(passed, excused), "excused": excused}


def _tolerance(passed: PassedProblem, excused: int) -> float:
    errors = [float(np.finfo(np.float64).eps)]
    for got, expectation in zip(passed.results, passed.problem.expectations, strict=True):
        is_compared = np.isfinite(expectation.wanted) & np.isfinite(got)
        wanted = expectation.wanted[is_compared]
        if wanted.dtype.kind in "fc" and wanted.size > excused and wanted.any():
            largest = np.sort(abs(got[is_compared] - wanted))[-1 - excused] / abs(wanted).max()
            errors += [float(largest), float(np.finfo(wanted.dtype).eps)]
    return float(f"1e{math.ceil(math.log10(_MARGIN * max(errors)))}")
