"""Verifies a module as it is written, by importing its file and calling its function."""

import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.backends import open_backend
from kernelmatch.backends.base import Backend
from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import KernelmatchError, Unsupported
from kernelmatch.core.flat_function import FlatFunction
from kernelmatch.core.libraries import BACKENDS, BASELINE_BACKEND
from kernelmatch.core.randomness.generators import GENERATORS_GLOBAL
from kernelmatch.core.randomness.missing_seeds import with_missing_seeds
from kernelmatch.core.randomness.reseeding import reseeded
from kernelmatch.core.sizes import Size
from kernelmatch.core.units import format_size
from kernelmatch.core.workers.worker import ReportStep
from kernelmatch.standalone.entry import PORT_OBJECT
from kernelmatch.standalone.variants import PortVariant
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.cheap_calls import Resizer
from kernelmatch.verification.evaluate import generate
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.loose_tolerance import refuse_loose_tolerance
from kernelmatch.verification.probes import probes_for
from kernelmatch.verification.problem import MAX_UNCHECKED_SHARE, Problem, solve
from kernelmatch.verification.related_problems import related_problems
from kernelmatch.verification.return_values import BadReturnError
from kernelmatch.verification.verifier import Verifier, WrongResultError


class PassedProblem(NamedTuple):
    """The longest call at one size that could be checked closely, with the module's results."""

    size: Size
    problem: Problem
    results: Sequence[Array]
    notes: Sequence[str]


def import_file(file: Path) -> ModuleType:
    """Import it under its own name, by which Numba's cache and pickles find it again."""
    spec = importlib.util.spec_from_file_location(file.stem, file)
    assert spec and spec.loader
    module = sys.modules[file.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class ModuleChecker:
    """Checks a module on the library's own arrays, and then on NumPy's."""

    def __init__(self, file: Path, backend: Backend, report_step: ReportStep) -> None:
        report_step("importing the module")
        self._module, self._backend, self._report_step = import_file(file), backend, report_step
        port = getattr(self._module, PORT_OBJECT)
        # A kernel is built at its first call, which is too late for whoever seeds the function.
        port.variants = [(guard, with_missing_seeds(build)) for guard, build in port.variants]

    def check(self, variant: PortVariant) -> PassedProblem:
        """Raise KernelmatchError unless the module is right on the variant's probes and data."""
        operation, backend = variant.operation, self._backend
        if generators := vars(self._module).get(GENERATORS_GLOBAL):
            generators.update(operation.generators)
        with _as_errors(variant):
            self._report_step(f"making the probes of {operation.name}")
            probes = probes_for(operation)
            refuse_loose_tolerance(operation, probes.ordinary)
            verifier = self._verifier(variant, backend)
            notes = verifier.verify_parameters(verifier.verify_probes(probes))
            passed = [self._check_size(variant, size) for size in variant.sizes]
        if notes:
            raise KernelmatchError(f"the port of {operation.name} {notes[0]}, so it is not written")
        return passed[0]

    def _check_size(self, variant: PortVariant, size: Size) -> PassedProblem:
        operation = variant.operation
        self._report_step(f"calling {operation.name} at {format_size(size)}")
        make = partial(generate, operation, variant.generator)
        resizer = (
            Resizer(size, make, {}) if variant.info.is_resizable or variant.takes_size else None
        )
        full = solve(operation, f"its examples at {format_size(size)}", make(size), resizer=resizer)
        related = related_problems(operation, full, resizer)
        verifier = self._verifier(variant, self._backend)
        buffers = GuardedBuffers(self._backend, full)
        verifier.check_many_calls(buffers, verifier.check(buffers))
        verifier.check_related(buffers, related.problems)

        alike = [own for own in related.problems if own.signature == full.signature]
        closely = (
            own for own in (full, *alike[::-1]) if own.unchecked_share <= MAX_UNCHECKED_SHARE
        )
        problem, host = next(closely, full), open_backend(BASELINE_BACKEND)
        results = self._verifier(variant, host).check(GuardedBuffers(host, problem))
        notes = [*related.notes, *filter(None, [related.unchecked])]
        return PassedProblem(size, problem, [*map(np.array, results)], notes)

    def _verifier(self, variant: PortVariant, backend: Backend) -> Verifier:
        info = variant.info
        ported, flat = getattr(self._module, info.name), info.with_flat_results(variant.function)
        is_flat = isinstance(flat, FlatFunction)
        kernel = info.as_kernel(replace(flat, function=ported) if is_flat else ported)  # type: ignore[type-var]
        kernel = reseeded(self._declining(kernel), variant.operation.generators)
        if not BACKENDS[backend.name].is_host:
            kernel = _with_results_on(backend, kernel)
        return Verifier(backend, CompiledKernel(kernel, returns=True), self._report_step)

    def _declining(self, kernel: Callable[..., Any]) -> Callable[..., Any]:
        declined = self._module.Unsupported

        def call(*arrays: Any, **parameters: Any) -> Any:
            try:
                return kernel(*arrays, **parameters)
            except declined as error:
                raise Unsupported(error.args[0]) from None

        return call


def _with_results_on(backend: Backend, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """A list of numbers stays a list in a module, and is an array to the verifier."""

    def moved(result: Any) -> Any:
        is_from_list = isinstance(result, np.ndarray) and result.ndim
        return backend.to_device(result) if is_from_list else result

    def call(*arrays: Any, **parameters: Any) -> Any:
        returned = kernel(*arrays, **parameters)
        return tuple(map(moved, returned)) if isinstance(returned, tuple) else moved(returned)

    return call


@contextmanager
def _as_errors(variant: PortVariant) -> Iterator[None]:
    subject = " with ".join(filter(None, [f"the port of {variant.info.name}", variant.label]))
    try:
        yield
    except (WrongResultError, BadReturnError) as error:
        raise KernelmatchError(
            f"{subject} is wrong, so it is not written: {error}; try another --backend"
        ) from None
    except Unsupported as error:
        raise KernelmatchError(f"{subject} cannot be verified: {error}") from None
