"""A NumPy function, handed as it is to each library that takes one."""

import inspect
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from backend_names import opened
from sample_plugins import functions

import kernelmatch as km
from kernelmatch.backends import backend_class
from kernelmatch.backends.abilities.numpy_compiler import RefusedError
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.tracebacks import describe_error
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.probes import probes_for
from kernelmatch.verification.verifier import Verifier

WITH_COMPILER = [name for name in BACKENDS if backend_class(name).as_is_name]
FLOAT = np.dtype(np.float32)


@pytest.fixture(params=WITH_COMPILER)
def backend(request):
    return opened(request.param)


def probes_of(reference, updates=()):
    parameters = inspect.signature(reference).parameters.values()
    count = sum(p.default is p.empty for p in parameters)
    operation = km.operation(
        inputs=lambda shape, rng: tuple(1 + rng.random((count, *shape), np.float32)),
        name="taken",
        updates=updates,
        rtol=1e-5,
    )(reference)
    return probes_for(operation)


def verifier_of(backend, function, probes, serial=False):
    dtypes = [spec.dtype for spec in probes.ordinary.signature.outputs]
    kernel = backend.numpy_compiler.compile(function, dtypes, serial=serial)
    return Verifier(backend, CompiledKernel(kernel, returns=True))


def verify_once(backend, function, probes):
    """Check one probe, serially where that is offered, since it compiles much sooner."""
    verifier_of(backend, function, probes, serial=bool(backend.serial_name)).verify_ordinary_probe(
        probes
    )


def call(backend, kernel, *arrays, **parameters):
    return backend.bind_arguments(kernel, [*map(backend.to_device, arrays)], parameters)()


@pytest.mark.parametrize(
    ("name", "updates"),
    [
        ("uses_its_module", ()),
        ("hands_back", "y"),
        ("views", ()),
        ("masks", ()),
        ("writes_through_views", "y"),
        ("repeats", ()),
        ("imports_inside", ()),
    ],
)
def test_the_kernel_satisfies_the_verifier(backend, name, updates):
    if (backend.name, name) in {("numba-cpu", "imports_inside"), ("torch", "imports_inside")}:
        pytest.skip("its compiler takes no np.errstate")
    function = getattr(functions, name)
    probes, before = probes_of(function, updates), dict(vars(functions))
    verifier = verifier_of(backend, function, probes)
    verifier.verify_ordinary_probe(probes)
    assert verifier.verify_parameters(probes) == []
    assert all(vars(functions)[name] is value for name, value in before.items())


def test_parameters_may_stand_before_the_arrays(backend):
    probes = probes_of(lambda y, x, gain=2.0: functions.updates(gain, y, x), "y")
    verify_once(backend, functions.updates, probes)


def test_a_function_from_a_notebook(backend):
    cell = "import numpy as np\ndef twice(x): return np.add(x, x)\ndef f(x): return twice(x) / 3.0"
    exec(compile(cell, "<cell>", "exec"), notebook := {"__name__": "__main__"})
    function = cloudpickle.loads(cloudpickle.dumps(notebook["f"]))
    verify_once(backend, function, probes_of(function))


def test_a_helper_in_another_module_of_the_users(backend):
    def through_a_module(x):
        return functions.length(x, x)

    verifier_of(
        backend, through_a_module, probes := probes_of(through_a_module)
    ).verify_ordinary_probe(probes)


def test_work_that_would_leave_the_library_is_refused_at_the_users_line(backend):
    if backend.name == "numpy":
        pytest.skip("all of it is NumPy's work")
    kernel = backend.numpy_compiler.compile(functions.leaves_the_library, [FLOAT])
    with pytest.raises((RefusedError, TypeError)) as caught:
        call(backend, kernel, np.ones((3, 4), FLOAT))
    line = functions.on_the_host.__code__.co_firstlineno + 1
    assert f"(functions.py, line {line})" in describe_error(caught.value)[0]


def test_a_result_that_needs_nothing_is_not_copied():
    result = np.ones(3, FLOAT)
    assert (
        opened("numpy").numpy_compiler.compile(lambda x: result, [FLOAT])(np.ones(3, FLOAT))
        is result
    )


@pytest.mark.slow
def test_torch_shares_kernels_among_awkward_probes_but_gives_a_timed_shape_its_own():
    backend, probes = opened("torch"), probes_of(functions.length)
    from torch._dynamo.utils import counters

    verifier, before = verifier_of(backend, functions.length, probes), counters["stats"].copy()
    verifier.verify_probes(probes)
    for_probes = (counters["stats"] - before)["unique_graphs"]
    # PyTorch compiles apart for a length of 1, and for two lengths that are equal.
    assert for_probes <= 5 < len(probes.awkward_shapes)
    verifier.check(GuardedBuffers(backend, probes.awkward_shapes[-1]))
    assert (counters["stats"] - before)["unique_graphs"] == for_probes + 1


@pytest.mark.slow
def test_torch_never_reaches_its_limit_of_compiles():
    backend = opened("torch")
    import torch

    compiled = torch.compile(
        lambda x: x + torch.compiler.is_compiling(), dynamic=False, backend="eager"
    )
    assert [call(backend, compiled, np.zeros(n))[0].item() for n in range(1, 13)] == [1] * 12


@pytest.mark.slow
@pytest.mark.parametrize("name", ["torch", "jax"])
def test_a_compiler_that_is_turned_off_is_an_error(name, monkeypatch):
    backend, x = opened(name), np.ones(3)
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    turned_off = import_module("jax").disable_jit() if name == "jax" else nullcontext()
    with turned_off, pytest.raises(RefusedError, match="is turned off"):
        call(backend, backend.numpy_compiler.compile(lambda x: x + x, [x.dtype]), x)


def test_jax_keeps_a_parameter_as_an_argument():
    backend, traces = opened("jax"), []

    def scaled(x, gain, shift, trace=traces.append):
        trace(gain)
        return x * gain + shift

    kernel, x = backend.numpy_compiler.compile(scaled, [FLOAT]), np.ones(1, FLOAT)
    assert [call(backend, kernel, x, gain=n / 2, shift=n)[0] for n in (2, 4)] == [3, 6]
    assert len(traces) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["torch", "jax"])
def test_a_compiled_function_is_timed_on_the_librarys_own_clock(name):
    backend = opened(name)
    plugin = Path(functions.__file__).with_name("as_is.py")
    run = km.run(plugins=plugin, backends=name, scopes=["kernel", "roundtrip", "roundtrip_fresh"])
    (case,) = run.cases
    assert (case.status, case.reason) == ("ok", "")
    is_flagged = "includes_host_time" in case.timings["kernel"].flags
    assert is_flagged == (name == "jax" and backend.device.is_gpu)
