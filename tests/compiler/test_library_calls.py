"""Products, transforms, sorts and linear algebra give NumPy's results, and are named."""

import numpy as np
import pytest
from numpy_calls import arguments, source_of
from porting_kit import module_of, needs_gpu_port, needs_port
from three_ways import Traced, assert_same

import kernelmatch as km
from kernelmatch.compiler.codegen.subject import PortSubject
from kernelmatch.compiler.ir.interpreter import Interpreter
from kernelmatch.compiler.ir.statements import LibraryCall, all_statements
from kernelmatch.core.call_log import observe_calls

HELPERS = """
import scipy.fft

def definite(x):
    return x @ np.conj(x.T) + np.eye(len(x))

def stacked(x):
    return np.stack([definite(x), 2 * definite(x[::-1])])

def sorted_in_place(x):
    x = x.copy()
    x[1:].sort(0)
    return x
"""
FAMILIES = {
    "products": """
        x @ y.T; x.T @ y; z @ z.T.conj(); np.dot(x.T, n); s @ s[0].T; s[0].T @ s
        s @ s.transpose(0, 2, 1); s.transpose(0, 2, 1) @ s; x[1:] @ y[::-1, ::-1].T
        np.inner(x, y); np.tensordot(s, s, (0, 0))[1]; np.tensordot(s, s, ((1, 2), (1, 2)))
        np.einsum("aij,ik->kja", s, x); np.einsum("aij,akj->ika", s, s); s[None] @ x.T[None, None]
        np.einsum("ij,kj,kl->il", x, y, z, optimize=True); np.linalg.multi_dot([x.T, y, x.T, y, v])
        np.linalg.matrix_power(x @ y.T, 3); z.astype(np.complex64).T @ s[1]
    """,
    "transforms": """
        np.fft.fft(z); np.fft.ifft(z, axis=0); np.fft.fft(n, 16, norm="ortho"); np.fft.fft2(s)
        np.fft.ifft2(z, norm="forward"); np.fft.fftn(s); np.fft.ifftn(s, (4, 50), (0, 2))
        np.fft.rfft(x, 2 * len(x)); np.fft.rfft(s, axis=1, norm="forward"); np.fft.rfft2(x)
        np.fft.rfftn(s, axes=(2, 0)); np.fft.irfft(z); np.fft.irfft(z, 4 * k + 1, 0)
        np.fft.irfft2(z); np.fft.irfft2(z, x.shape); np.fft.irfftn(s, axes=(2, 1), norm="ortho")
        np.fft.fft(v[None], axis=0); scipy.fft.fft(v); scipy.fft.irfft2(z, workers=2)
        scipy.fft.ifftn(s, axes=[1, 2]); scipy.fft.rfft(n, n=5)
    """,
    "sorts": """
        np.sort(holes(x)); np.sort(n, 0); np.sort(s, None); np.sort(holes(x)[:5], 0)
        np.sort(n > 3); sorted_in_place(x); np.argsort(x); x.argsort(0); np.argsort(x, None)
        np.argsort(n, kind="stable"); np.argsort(holes(x), 0, stable=True)
        np.argsort(n.astype(np.uint8).ravel(), kind="mergesort")
    """,
    "medians": """
        np.median(x); np.median(n, 1); np.median(holes(x)[:, :3], 1); np.median(holes(x), 0)
        np.median(s, (0, 2), keepdims=True); np.median(n[:2, :2]); np.nanmedian(holes(x), 1)
        np.nanmedian(holes(x)[:4], 0); np.nanmedian(holes(x + 9), 0); np.percentile(s, 30)
        np.percentile(x, [0, 25, 100 * p, 100], 1); np.quantile(n, p, 0, keepdims=True)
        np.quantile(x[:5], p, 0); np.quantile(n, 1); np.quantile(holes(x), 0.2, 0)
        np.percentile(s, np.array([5.0, 99.0]), (1, 2)); np.nanpercentile(holes(x), (10, 75), 1)
        np.nanquantile(holes(x)[:3], p, 0); np.nanquantile(n, 0.5)
    """,
    "linalg": """
        np.linalg.solve(definite(x), y); np.linalg.solve(definite(x.T), v)
        np.linalg.solve(stacked(x), z); np.linalg.inv(definite(z)); np.linalg.inv(stacked(x))
        np.linalg.cholesky(definite(z)); np.linalg.cholesky(definite(z), upper=True)
        np.linalg.cholesky(stacked(x)); np.linalg.det(-definite(x)); np.linalg.det(stacked(x))
        np.linalg.slogdet(definite(z) * 1j)[0]; np.linalg.slogdet(stacked(x)).logabsdet
        np.linalg.eigvalsh(x @ y.T); np.linalg.eigvalsh(z @ y.T, "U")
        np.linalg.eigvalsh(stacked(x)); np.linalg.svdvals(s); np.linalg.svd(z, compute_uv=False)
        np.linalg.inv(definite(x).astype(np.float32)); np.linalg.matrix_power(definite(x), -2)
    """,
}
TRACED, SMALL, OTHER = arguments(8, 11), arguments(6, 7), arguments(38, 75)


def calls_of(family):
    calls = (call.strip() for line in FAMILIES[family].splitlines() for call in line.split(";"))
    return [*filter(None, calls)]


def traced_calls(calls):
    return Traced(module_of(HELPERS + source_of(calls)).calls, **TRACED)


def library_calls(traced):
    return [s for s in all_statements(traced.trace.program.body) if isinstance(s, LibraryCall)]


def check(family, got, wanted):
    for call, own, right in zip(calls_of(family), got[0], wanted[0], strict=True):
        try:
            assert_same([[own]], [[right]], 1e-6 if "(s" in call or "s[" in call else 1e-9)
        except AssertionError as error:
            pytest.fail(f"{call}: {error}")


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("family", FAMILIES)
def test_the_trace_and_the_port_give_numpys_results(family):
    traced = traced_calls(calls_of(family))
    assert traced.host_steps == []
    check(family, traced.interpreted(**OTHER), traced.in_numpy(**OTHER))
    with observe_calls() as log:
        check(family, traced.port()(**SMALL), traced.in_numpy(**SMALL))
    assert log.borrowed and not log.host_seconds


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("family", FAMILIES)
def test_the_compiled_port_does_too(backend, family):
    needs_gpu_port(backend, unless=False)
    traced = traced_calls(calls_of(family))
    with observe_calls() as log:
        check(family, traced.port(backend)(**OTHER), traced.in_numpy(**OTHER))
    is_on_host = backend.name == "pyopencl" and family == "linalg"
    assert bool(log.host_seconds) == is_on_host, [*log.host_seconds]
    assert bool(log.borrowed) == (backend.name != "pyopencl")


def test_vectors_channels_small_blocks_integers_and_short_sorts_stay_in_kernels():
    calls = (
        "x @ v; x[:, :3] @ y[:3]; x[:6, :6] @ y[:6]; n @ n.T; np.median(x[:3, :3]); np.sort(v[:8])"
    )
    assert library_calls(traced_calls(calls.split("; "))) == []


def test_results_that_are_not_unique_are_left_to_numpy():
    calls = ["np.linalg.svd(x)[0]", "np.linalg.qr(x)[0]", "np.partition(v, 2)", "np.sort(z)"]
    assert traced_calls(calls).host_steps == [call.partition("(")[0] for call in calls]


def test_a_product_has_an_equal_value_for_kernels_to_inline():
    traced = traced_calls(['np.einsum("aij,ik->kja", s, x)'])
    (call,) = library_calls(traced)
    inputs = dict(zip(traced.trace.program.inputs, TRACED.values(), strict=False))
    interpreter = Interpreter(inputs, traced.trace.recording.examples)
    interpreter.run(traced.trace.program)
    np.testing.assert_allclose(interpreter.array(call.inlined), interpreter.array(call.result))


def test_a_later_host_step_sees_a_true_example_and_a_repeated_call_is_made_once():
    traced = traced_calls(["scipy.linalg.cho_factor(definite(x))[0]", "definite(x)"])
    assert len(library_calls(traced)) == 1
    assert_same(traced.interpreted(), traced.in_numpy())


def gram(a, b):
    return a.T @ b


def spectrum(a):
    return np.fft.fft(a)


def inverse(a):
    return np.linalg.inv(a)


def ranks(a):
    return np.argsort(a)


def factor(a):
    return np.linalg.cholesky(a) * 2


def test_one_call_is_a_port_with_no_kernel_or_copy(backend):
    needs_port(backend)
    traced = Traced(gram, *np.random.default_rng(0).random((2, 700, 9), np.float32))
    assert len(PortSubject("gram", traced.trace).schedule.steps) == 1
    with observe_calls() as log:
        assert_same(traced.port(backend)(), traced.in_numpy())
    library = {"pyopencl": None, "numba-cpu": "NumPy"}.get(backend.name, "cuBLAS")
    line = gram.__code__.co_firstlineno + 1
    wanted = [f"{library} for np.matmul, test_library_calls.py line {line}"] if library else []
    assert ([*log.borrowed], log.host_seconds) == (wanted, {})


def test_a_port_that_would_be_wholly_on_the_host_is_declined(backend):
    needs_port(backend)
    traced = Traced(inverse, np.eye(20) + np.random.default_rng(0).random((20, 20)))
    if backend.name == "pyopencl":
        with pytest.raises(km.Unsupported, match="nothing else is left for a kernel"):
            traced.port(backend)
    else:
        assert_same(traced.port(backend)(), traced.in_numpy())


def test_an_unstable_argsort_leaves_only_ties_to_numpy(backend):
    needs_port(backend)
    distinct = np.random.default_rng(0).permutation(300).astype(float)
    traced = Traced(ranks, distinct)
    port = traced.port(backend)
    for a, has_ties in (
        (distinct, 0),
        (distinct // 9, 1),
        (np.where(distinct < 9, np.nan, distinct), 1),
    ):
        with observe_calls() as log:
            assert_same(port(a=a), traced.in_numpy(a=a))
        steps = [name.partition(",")[0] for name in log.host_seconds]
        assert steps == ["np.argsort with ties"] * (has_ties and backend.name != "numba-cpu")


@pytest.mark.slow
def test_a_matrix_that_numpy_rejects_is_an_error(backend):
    needs_gpu_port(backend, unless=backend.name == "pyopencl")
    traced = Traced(factor, np.eye(20))
    with pytest.raises(km.KernelmatchError, match="LinAlgError: Matrix is not positive definite"):
        traced.port(backend)(like=traced.in_numpy(), a=-np.eye(20))


def clipped_frames(frames, q=30.0):
    return np.nanmedian(frames, 0), np.percentile(frames, q, 0), np.sort(frames, 0)[-2]


@pytest.mark.slow
def test_a_stack_has_a_network_for_its_own_number_of_frames_and_a_sort_for_others(backend):
    needs_gpu_port(backend, unless=backend.name == "pyopencl")
    frames = np.random.default_rng(0).normal(size=(9, 33, 35)).astype(np.float32)
    frames[frames > 2] = np.nan
    traced = Traced(clipped_frames, frames[:6])
    port = traced.port(backend)
    for count in 6, 9, 5:
        with observe_calls() as log:
            assert_same(port(frames=frames[:count]), traced.in_numpy(frames=frames[:count]))
        assert bool(log.borrowed) == (count != 6 and backend.name != "pyopencl")


@pytest.mark.parametrize("count", [1, 2, 3, 7, 12, 17, 32])
def test_a_network_sorts_any_short_length(count):
    rows = np.random.default_rng(count).random((4000, 40))
    rows[rows > 0.95] = np.nan
    traced = Traced(module_of(f"def first(x):\n    return np.sort(x[:, :{count}])").first, rows)
    assert library_calls(traced) == []
    assert_same(traced.interpreted(), traced.in_numpy())


def test_the_network_reads_the_frames_where_they_are():
    traced = Traced(clipped_frames, np.ones((6, 33, 35)))
    first = PortSubject("clipped", traced.trace).schedule.steps[0]
    assert [type(step).__name__ for step in first.first] == ["Launch"]


def carried(a, b, steps=3):
    first, again = a @ b, a @ b
    first += 1
    for _ in range(steps):
        again = a @ again
    a @= b
    return first, again, np.fft.irfft(np.fft.rfft(again, 2 * steps + 9)), np.median(b[b > 0.5])


def test_results_may_be_written_to_carried_by_loops_and_of_a_length_that_data_sets():
    rng = np.random.default_rng(0)
    traced = Traced(carried, *rng.random((2, 7, 7)))
    other = {"a": rng.random((9, 9)), "b": rng.random((9, 9)), "steps": 4}
    assert_same(traced.interpreted(**other), traced.in_numpy(**other))
    assert_same(traced.port()(**other), traced.in_numpy(**other))
