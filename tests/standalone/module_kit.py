"""Writes and imports a function's module in this process, and compares it with the original."""

import copy
import itertools
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import pytest

from kernelmatch.backends import open_backend
from kernelmatch.core.libraries import PORTED_BACKENDS
from kernelmatch.core.structure import entries_of, is_container
from kernelmatch.functions.ports import GLOBALS_SUFFIX, save_arrays
from kernelmatch.standalone.checking import import_file
from kernelmatch.standalone.module_text import write_module
from kernelmatch.standalone.variants import analyse_variants
from kernelmatch.workloads.run_options import selection_from_options

_FOLDER, _NUMBERS = TemporaryDirectory(), itertools.count()
_PLAIN_NUMBA = SimpleNamespace(njit=lambda **options: lambda function: function, prange=range)


def variants_of(function, inputs, backend="numba-cpu", **options):
    selection = selection_from_options([function], dict(inputs=inputs, backends=backend, **options))
    return [*analyse_variants(selection, lambda step: None)]


def file_of(variants, backend, configuration=""):
    written = write_module(variants, backend, configuration)
    file = Path(_FOLDER.name, f"module_{next(_NUMBERS)}.py")
    file.write_text(written.text)
    with file.with_suffix(GLOBALS_SUFFIX).open("wb") as stream:
        save_arrays(written.global_arrays, stream)
    return file


def without_a_device(name):
    """Stands for a backend, so that its module can be written on any machine."""
    queue = SimpleNamespace(device=SimpleNamespace(name="a card")) if name == "pyopencl" else None
    return SimpleNamespace(
        name=name, device=SimpleNamespace(name="a card", is_gpu=True, queue=queue)
    )


def module_for(function, inputs, backend=None, **options):
    """With no backend, it is Numba's module, run as plain Python."""
    if backend:
        if backend.name not in PORTED_BACKENDS:
            pytest.skip(f"{backend.name} has no ports")
        backend.activate()
        return import_file(file_of(variants_of(function, inputs, backend.name, **options), backend))
    on_cpu = SimpleNamespace(name="numba-cpu", device=open_backend("numpy").device)
    file = file_of(variants_of(function, inputs, **options), on_cpu)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "numba", _PLAIN_NUMBA)
        return import_file(file)


def ported(function, inputs, backend=None, **options):
    return getattr(module_for(function, inputs, backend, **options), function.__name__)


def assert_same_outcome(function, replacement, *args, **kwargs):
    """Both must return the same and leave the same in their arguments, and share the same parts."""
    outcomes = []
    for own in function, replacement:
        own_args, own_kwargs = copy.deepcopy((args, kwargs))
        outcomes.append((own_args, own_kwargs, own(*own_args, **own_kwargs)))
    _assert_alike(*outcomes, {}, {})


def _assert_alike(wanted, got, wanted_seen, got_seen):
    assert type(got).__name__ == type(wanted).__name__
    if isinstance(wanted, np.ndarray) or (is_container(wanted) and type(wanted) is not tuple):
        is_new = id(wanted) not in wanted_seen
        place = wanted_seen.setdefault(id(wanted), len(wanted_seen))
        assert got_seen.setdefault(id(got), len(got_seen)) == place
        if not is_new:
            return
    if isinstance(wanted, np.random.Generator):
        assert got.bit_generator.state == wanted.bit_generator.state
    elif is_container(wanted):
        assert [*entries_of(got)] == [*entries_of(wanted)]
        for pair in zip(entries_of(wanted).values(), entries_of(got).values(), strict=True):
            _assert_alike(*pair, wanted_seen, got_seen)
    elif isinstance(wanted, np.ndarray | np.generic | float):
        wanted, got = np.asarray(wanted), np.asarray(got)
        assert (got.shape, got.dtype.name) == (wanted.shape, wanted.dtype.name)
        tolerance = 1e-4 if wanted.dtype.char in "fF" else 1e-10
        np.testing.assert_allclose(got, wanted, tolerance, tolerance)
    else:
        assert got == wanted
