"""A maker gives a function its examples at every size, and for every varied value."""

import json
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import stateful_functions
from real_command import kernelmatch
from scipy import sparse

import kernelmatch as km
from kernelmatch.backends import open_backend
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.parameter_values import describe_value
from kernelmatch.core.plugin_sources import PluginSources
from kernelmatch.functions import analysis, behaviour, made_analysis, wrapping
from kernelmatch.functions.analysis import analyse_function
from kernelmatch.functions.arguments import bind_examples
from kernelmatch.functions.function_worker import FunctionWorker
from kernelmatch.functions.ports import GeneratedPorts
from kernelmatch.functions.trace_facts import TraceFacts
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.plugins.loader import load_path
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.evaluate import evaluate, generate, kernel_parameters
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.probes import probes_for
from kernelmatch.verification.verifier import Verifier
from kernelmatch.workloads.plan import make_plan
from kernelmatch.workloads.run_options import selection_from_options

SEEN = []
"""The functions here are pickled by name, so that in this process they all write to this list."""


class Wrapped:
    """A function and its maker as a run's workers have them, all in this process."""

    def __init__(self, folder, function, **options):
        selection = selection_from_options([function], options)
        (plain,) = selection.functions
        self.function = FunctionWorker(lambda step: None, selection).wrap(plain, folder)
        self.catalog = Catalog()
        self.catalog.add(load_path(Path(self.function.plugin)))
        self.operation = self.catalog.operation(plain.name)
        self.selection = replace(
            selection,
            sources=PluginSources(),
            operations=(plain.name,),
            functions=(),
            wrapped_functions={plain.name: self.function},
        )

    def workloads(self):
        plan = make_plan(self.catalog, self.selection)
        return [workload for operation in plan.operations for workload in operation.workloads]

    def arguments(self, workload):
        generator = self.catalog.generators_of(self.operation.name)[workload.dataset]
        inputs = generate(self.operation, generator, workload.size, settings=workload.settings)
        return inputs.arrays, kernel_parameters(self.operation, inputs, workload.settings)


@pytest.fixture
def wrap(tmp_path, monkeypatch):
    """It writes no ports, so every call that is seen has real arrays."""
    monkeypatch.setattr(wrapping, "generate_ports", lambda *_: GeneratedPorts("", [], {}))
    SEEN.clear()
    return lambda function, **options: Wrapped(tmp_path, function, **options)


@pytest.fixture
def without_probes(monkeypatch):
    """Making the probes is most of the time that wrapping takes."""
    for module in (analysis, made_analysis):
        monkeypatch.setattr(module, "error_making_probes", lambda operation: ValueError())


def slope(u, dx, gain=2.0):
    SEEN.append(u.shape)
    return gain * (u[1:] - u[:-1]) / dx


def grid(n, dtype="float64"):
    return np.random.rand(n, 3).astype(dtype), 1 / n


def test_each_size_and_varied_value_is_made_anew(wrap):
    vary = {"dtype": ["float32", "float64"], "gain": [1.0, 3.0]}
    wrapped = wrap(slope, inputs=grid, sizes=[500, 2000], vary=vary)
    assert (2000, 3) not in SEEN and wrapped.function.has_probes
    made = {}
    for workload in wrapped.workloads():
        (u,), parameters = wrapped.arguments(workload)
        made[workload.variant, workload.size] = u.shape, u.dtype.name, parameters
        assert len(np.unique(u, axis=0)) == len(u)
        assert np.array_equal(u, wrapped.arguments(workload)[0][0])  # The maker has no seed.
    assert made == {
        (f"dtype={dtype} gain={gain}", (n,)): ((n, 3), dtype, {"dx": 1 / n, "gain": gain})
        for dtype in vary["dtype"]
        for gain in vary["gain"]
        for n in (500, 2000)
    }

    backend = open_backend("numpy")
    plain = wrapped.catalog.implementation(ImplementationId("slope", "numpy", "plain"))
    verifier = Verifier(backend, CompiledKernel(plain(backend.device), returns=True))
    for dtype in vary["dtype"]:
        ordinary = probes_for(wrapped.operation, {"dtype": dtype}).ordinary
        assert ordinary.arrays[0].dtype == dtype
        assert ordinary.parameters["dx"] == 1 / len(ordinary.arrays[0])
        verifier.check_once(GuardedBuffers(backend, ordinary))


def test_an_option_that_changes_no_dtype_reaches_the_probes_too(wrap):
    def make(n, columns=3):
        return np.random.rand(n, columns), 0.5

    wrapped = wrap(slope, inputs=make, sizes=100, vary={"columns": [3, 5]})
    assert probes_for(wrapped.operation, {"columns": 5}).ordinary.arrays[0].shape[1] == 5


def wave(rows, columns, pitch=0.25):
    y, x = np.ogrid[:rows, :columns]
    return np.exp(1j * pitch * (x + 2 * y))


def test_a_maker_may_return_only_integers_and_by_name(wrap, without_probes):
    wrapped = wrap(wave, inputs=lambda h, w: {"columns": w, "rows": h}, sizes="40x60")
    (workload,) = wrapped.workloads()
    (result,) = evaluate(wrapped.operation, *wrapped.arguments(workload)).results
    assert wrapped.operation.axes == ("h", "w")
    np.testing.assert_array_equal(result, wave(40, 60))


def fixed_seed_of_64(n):
    if n % 64:
        raise ValueError("n must be a multiple of 64")
    return np.random.default_rng(0).random(n) + 1j, 0.5


def test_a_maker_may_refuse_sizes_and_have_a_fixed_seed(wrap):
    wrapped = wrap(slope, inputs=fixed_seed_of_64, sizes=1024)
    probes = probes_for(wrapped.operation)
    assert wrapped.function.has_probes and probes.refill is not None
    assert np.array_equal(probes.ordinary.arrays[0], fixed_seed_of_64(*probes.ordinary_size)[0])


def test_the_first_call_has_no_lengths_that_are_equal_by_chance(wrap, without_probes):
    wrap(slope, inputs=lambda n: (np.ones((n, 23, max(1, n // 16))), 29), sizes=200)
    assert SEEN[0] == (37, 23, 2)


def test_a_loop_over_a_length_is_not_traced_where_it_would_be_unrolled(wrap, without_probes):
    wrap(slope, inputs=lambda n: (np.ones(n), 0.1), sizes=200)
    assert SEEN[0][0] > 32


def test_a_small_size_is_not_exceeded_since_it_may_be_an_exponent(wrap):
    wrap(slope, inputs=lambda levels: (np.random.rand(2**levels), 0.1), sizes=10)
    assert max(SEEN) <= (1024,)


def test_a_maker_that_needs_no_size_gives_each_variant_its_own(wrap, without_probes):
    def load(*, case="small"):
        return np.random.rand({"small": 30, "large": 90}[case]), 0.1

    wrapped = wrap(slope, inputs=load, vary={"case": ["small", "large"]})
    shapes = [wrapped.arguments(workload)[0][0].shape for workload in wrapped.workloads()]
    assert shapes == [(30,), (90,)]


def test_with_no_size_a_note_names_the_one_that_is_used(wrap, without_probes):
    wrapped = wrap(slope, inputs=grid)
    assert [workload.size for workload in wrapped.workloads()] == [(256,)]
    assert "grid was given the size 256; choose your own with --size" in wrapped.function.notes


def test_what_changes_in_an_object_becomes_a_parameter(wrap, without_probes):
    rod, dtypes = stateful_functions.Rod, ["float32", "float64"]
    wrapped = wrap(rod.step, inputs=rod, sizes=100, vary={"dtype": dtypes})
    for workload, dtype in zip(wrapped.workloads(), dtypes, strict=True):
        u, t = evaluate(wrapped.operation, *wrapped.arguments(workload)).results
        assert (u.dtype, t) == (dtype, 0.01)


def test_a_library_object_is_a_private_parameter_only_if_it_follows_the_size(wrap, without_probes):
    def make(n):
        rng, matrix = np.random.default_rng(), 1.25 * sparse.eye(n, format="csr")
        return SimpleNamespace(x=rng.random(n), rng=rng, matrix=matrix, fixed=sparse.eye(2))

    wrapped = wrap(lambda model: model.matrix @ model.x, inputs=make, sizes=100)
    (x,), parameters = wrapped.arguments(*wrapped.workloads())
    assert list(parameters) == ["model_rng", "model_matrix"]
    assert "1.25" not in describe_value(parameters["model_matrix"])
    np.testing.assert_array_equal(evaluate(wrapped.operation, [x], parameters).results[0], 1.25 * x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": grid, "sizes": "8x8"}, "8x8 is no size for grid, which takes 1 length"),
        ({"inputs": lambda n: 1 / 0, "sizes": 50}, r"function\(50\) fails: ZeroDivisionError"),
        ({"inputs": lambda n: None}, "gives no value for u and dx"),
        ({"inputs": lambda n: np.ones(n)}, r"function\(256\) gives no value for dx"),
        ({"inputs": lambda n: (1, 2, 3, 4)}, r"but got 4 from function\(256\)"),
        (
            {"inputs": lambda n: {"v": np.ones(n)}},
            "a dict with 'v', but slope takes u, dx and gain",
        ),
        ({"inputs": lambda n: (np.ones(n), "a"), "sizes": 50}, r"slope fails on function\(50\)"),
        ({"inputs": grid, "datasets": "noise"}, "--examples and --dataset both choose"),
    ],
)
def test_a_bad_maker_is_refused_with_the_cause(wrap, options, message):
    with pytest.raises(km.KernelmatchError, match=message):
        wrap(slope, **options)


def test_only_a_plain_function_takes_a_maker():
    with pytest.raises(km.KernelmatchError, match="only for a plain function, and not for log10"):
        km.verify("log10", inputs=grid)


@pytest.fixture
def slow_at_full_size(monkeypatch):
    """Return a function that takes ten seconds by the clock on 600 elements, and no real time."""
    offset = [0.0]

    class Clock:
        thread_time = time.thread_time

        @staticmethod
        def perf_counter():
            return offset[0]

    def spend(x, steps):
        SEEN.append((len(x), steps))
        offset[0] += 10 * (len(x) == 600 and steps > 2)

    SEEN.clear()
    monkeypatch.setattr(behaviour, "time", Clock)
    return spend


def analysed(function, *examples, step_counts=()):
    arguments = bind_examples("f", function, examples, {}, {})
    return analyse_function("f", function, arguments, None, lambda *_: TraceFacts(step_counts))[0]


@pytest.mark.parametrize(
    ("steps_of", "length"),
    [(lambda end, dt: int(end / dt), 0.02), (lambda end, dt: round(end / dt), 0.01)],
)
def test_of_the_floats_that_limit_a_loop_only_a_duration_counts_steps(steps_of, length):
    def decay(x, end=1.0, dt=0.02, tolerance=1e-30):
        for _ in range(steps_of(end, dt)):
            x = x - dt * x
            if x.max() < tolerance:
                break
        return x

    arguments = bind_examples("f", decay, [np.ones(5)], {}, {})
    info = analysis.first_look(
        "f", decay, arguments, None, lambda *_: TraceFacts(("dt", "tolerance", "end"))
    )
    assert (info.step_counts, info.step_lengths) == (("end",), {"end": length})


def test_a_slow_function_is_called_once_on_its_examples(slow_at_full_size):
    def relax(x, scratch, steps):
        slow_at_full_size(x, steps)
        scratch[:] = 0
        return np.sqrt(x), scratch

    info = analysed(relax, np.random.rand(600), np.zeros(600), 600, step_counts=("steps",))
    assert [call for call in SEEN if call[0] == 600] == [(600, 600)]
    assert info.has_probes and info.behaviour.updates == ("scratch",)
    assert [spec.name for spec in info.behaviour.signature.results] == ["out0", "scratch"]
    assert (info.length_names, info.operation(relax).step_counts) == ((), ("steps",))


def test_a_slow_function_of_one_size_is_checked_on_a_shorter_call(slow_at_full_size):
    def noisy(x, steps):
        slow_at_full_size(x, steps)
        return x.reshape(20, 30) + len(SEEN)

    with pytest.raises(km.KernelmatchError, match="is not deterministic"):
        analysed(noisy, np.ones(600), 50, step_counts=("steps",))
    assert SEEN.count((600, 50)) == 1


def test_with_no_cheaper_call_a_write_that_changes_nothing_does_no_harm(slow_at_full_size):
    def edged(x):
        y = x.reshape(20, 30)
        slow_at_full_size(x, 50)
        x[0] = 1
        return 2 * y

    operation = analysed(edged, np.ones(600)).operation(edged)
    assert SEEN == [(600, 50)]
    assert evaluate(operation, [np.ones(600)], {}).results[0].sum() == 1200


MINE = """
import numpy as np

class Field:
    def __init__(self, n, dtype):
        self.u, self.gain = np.random.rand(n, n).astype(dtype), 2.0

    def scale(self):
        self.u = self.gain * self.u
"""
MAKER = """
def make(n, dtype="float64"):
    return Field(n, dtype)
"""
FIELD = ("mine.py:Field.scale", "--examples", "mine.py:make", "--size", "40")


@pytest.mark.slow
def test_each_dtype_gets_a_port_of_its_own_and_one_can_be_kept(tmp_path):
    (tmp_path / "mine.py").write_text(MINE + MAKER)
    chosen = ("--implementation=plain", "--implementation=numba-cpu/ported", "--out=run.json")
    done = kernelmatch("verify", *FIELD, "--vary=dtype=float32,float64", *chosen, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    run = km.load(tmp_path / "run.json")
    assert [(case.operation, case.status) for case in run.cases] == [("scale", "ok")] * 4
    assert [workload.output.dtype for workload in run.workloads] == ["float32", "float64"]
    assert (
        "mine.py:Field.scale --param dtype=float64 --size 40 --examples mine.py:make" in done.stdout
    )

    done = kernelmatch("new", "kept", "--from", *FIELD, "--param=dtype=float32", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "run --plugin kept.py --size 40" in done.stdout
    (tmp_path / "mine.py").unlink()
    operation = load_path(tmp_path / "kept.py")[0]
    inputs = generate(operation, operation.inputs, (12,))
    (result,) = evaluate(operation, inputs.arrays, inputs.parameters).results
    assert (result.shape, result.dtype) == ((12, 12), np.float32)
    np.testing.assert_array_equal(result, 2 * inputs.arrays[0])


@pytest.mark.slow
def test_a_function_that_fails_only_at_the_real_size_is_named_with_it():
    def limited(x):
        assert len(x) < 5000, "too long"
        return 2 * x

    with pytest.raises(km.KernelmatchError, match=r"limited fails on .* at 6000: .*too long"):
        km.verify(limited, inputs=lambda n: np.random.rand(n), sizes=6000, backends="numpy")


@pytest.mark.slow
def test_the_gate_gives_each_side_its_own_class(tmp_path):
    (tmp_path / "old.py").write_text((MINE + MAKER).replace("self.gain * self.u", "3 * self.u"))
    (tmp_path / "mine.py").write_text(MINE + MAKER)
    options = ("--base=old.py", "--backend=numpy", "--scope=kernel", "--json=gate.json")
    kernelmatch("gate", *FIELD, *options, cwd=tmp_path)
    (case,) = json.loads((tmp_path / "gate.json").read_text())["cases"]
    assert "other values" in json.dumps(case)
