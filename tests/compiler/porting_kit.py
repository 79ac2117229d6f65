"""Makes a plug-in of a function and its ports, as a user's file would be."""

import importlib.util
import inspect
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

import kernelmatch as km
from kernelmatch.compiler import write_ports
from kernelmatch.core.definitions import Implementation
from kernelmatch.verification.verifier import Verifier, verify_probes

PORTED = ("pycuda", "pyopencl", "cupy", "numba-cuda", "numba-cpu")
_FOLDER = TemporaryDirectory()


def module_at(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    sys.modules[path.stem] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def module_of(text):
    path = Path(_FOLDER.name, f"ported_{len([*Path(_FOLDER.name).iterdir()])}.py")
    path.write_text(f"import numpy as np\n\nimport kernelmatch as km\n\n\n{text}")
    return module_at(path)


BENCHMARKS = module_at(Path(__file__).parents[2] / "benchmarks" / "numpy_functions.py")
PROGRAMS = module_at(Path(__file__).parents[2] / "benchmarks" / "programs.py")
COMPILES_ALL = bool(os.environ.get("KERNELMATCH_COMPILE_ALL"))


def arguments_of(function, *arrays, **parameters):
    bound = inspect.signature(function).bind(*arrays, **parameters)
    bound.apply_defaults()
    return bound.arguments


def ports_of(function, *arrays, **parameters):
    """By backend."""
    ports = write_ports(function, arguments_of(function, *arrays, **parameters), function.__name__)
    assert not ports.refused
    assert [line for line in ports.text.splitlines() if len(line) > 100] == []
    found = vars(module_of(ports.text)).values()
    return {value.backend: value for value in found if isinstance(value, Implementation)}


def images(count=1, dtype=np.float32):
    return lambda shape, rng: tuple(rng.random((count, *shape)).astype(dtype))


def ported(function, inputs, **options):
    """The operation, and its ports."""
    operation = km.operation(inputs=inputs, tolerance="measured", **options)(function)
    size = (23, 29, 31)[: len(operation.reference_size)]
    return operation, ports_of(function, *inputs(size, np.random.default_rng(0)))


def needs_port(backend):
    if backend.name not in PORTED:
        pytest.skip(f"{backend.name} has no ports")


def needs_gpu_port(backend, unless):
    """Skip where compiling takes seconds, as it does for a CPU. The port runs uncompiled there."""
    needs_port(backend)
    if not (unless or backend.device.is_gpu or COMPILES_ALL):
        pytest.skip("compiling this for a CPU is slow; set KERNELMATCH_COMPILE_ALL=1 to do it")


def verify(backend, operation, ports):
    """Returns the shapes of the first input that the port declined."""
    kernel, declined = ports[backend.name](backend.device), set()

    def watched(*arrays, **parameters):
        try:
            kernel(*arrays, **parameters)
        except km.Unsupported:
            declined.add(arrays[-len(operation.input_names)].shape)
            raise

    watched.__signature__ = inspect.signature(kernel)
    probes = verify_probes(backend, operation, watched)
    shapes = set(declined)
    assert Verifier(backend, kernel).verify_parameters(probes) == []
    return shapes


def call(backend, kernel, function, *arrays, **parameters):
    """The kernel's results and NumPy's, for a function that returns a tuple."""
    with np.errstate(all="ignore"):
        wanted = [np.asarray(result) for result in function(*arrays, **parameters)]
    out = tuple(backend.empty(array.shape, array.dtype) for array in wanted)
    backend.settings.silence_small_input_warnings()
    kernel(out, *map(backend.to_device, arrays), **parameters)
    backend.synchronize()
    return [backend.to_host(buffer) for buffer in out], wanted
