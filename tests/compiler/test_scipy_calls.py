"""SciPy's calls that have kernels give SciPy's shapes, dtypes and values."""

import subprocess
import sys

import numpy as np
import pytest
from numpy_calls import arguments
from porting_kit import COMPILES_ALL, call, module_of, needs_gpu_port, needs_port, ports_of
from scipy import ndimage, special
from test_ports_compile import dry_run  # noqa: F401
from three_ways import Traced, assert_same

from kernelmatch.compiler.kernels.special_math import SPECIAL_MEANINGS

MODES = ("reflect", "constant", "nearest", "mirror", "wrap")
# The names are those of numpy_calls.py. `u` is an image of uint8 with flat regions, `h` is `x` with
# values that are not finite, and `w` a small matrix of weights.
FAMILIES = {
    "special": """
        special.erf(n); special.ndtr(u); special.expit(s); special.xlogy(n, s); special.ndtr(p)
        special.log1p(s); special.softmax(x); special.softmax(s, 0); special.log_softmax(h, axis=1)
        special.logsumexp(x); special.logsumexp(h, 1); special.logsumexp(n, 0, keepdims=True)
        special.logsumexp(s, (0, 2)); special.erfc(x[x > 0]).sum()
        stats.norm.cdf(h); stats.norm.pdf(s, p, 2); stats.norm.logpdf(x, scale=y); stats.norm.sf(n)
        stats.norm.logcdf(x, v); stats.norm.logsf(x); stats.norm.ppf(x, 1, p); stats.norm.isf(s)
        cdist(x, y[1:]); cdist(s[0], n, "sqeuclidean"); cdist(x[:, :1], y[:, :1], "cityblock")
        pdist(x); squareform(pdist(s[0], "cityblock")); linalg.toeplitz(z[0]); linalg.circulant(v)
        linalg.toeplitz(v, n[:, 0]); linalg.norm(v * 1e200); linalg.norm(x, 1, 0)
    """,
    "separable": f"""
        nd.gaussian_filter(s[0], 1.5); nd.gaussian_filter(u, 0.6); nd.gaussian_filter(h, (0, 0.5))
        nd.gaussian_filter(x, p, (1, 2), mode=("wrap", "constant"), cval=p)
        nd.gaussian_filter(u, p, output=float, truncate=2); nd.gaussian_filter1d(v, 9, order=3)
        nd.gaussian_filter(s, 0.4, axes=(1,), radius=k); nd.gaussian_filter(n, 0)
        {"; ".join(f"nd.correlate1d(x, range(1, 8), 0, mode={mode!r}, origin=1)" for mode in MODES)}
        nd.convolve1d(u, [0.1, 0.2, 0.3, 0.4], origin=-1); nd.convolve1d(x, w[0], mode="mirror")
        nd.correlate1d(u, [0.1, 0.8, 0.1], origin=1, mode="constant", cval=0.5)
        nd.uniform_filter(u, 3); nd.uniform_filter(h, (2, k + 1), origin=(-1, 1))
        nd.uniform_filter1d(s, 4, 1, mode="constant"); nd.maximum_filter(u, 3)
        nd.minimum_filter1d(x, k, mode="constant", cval=-1)
    """,
    "derivatives": """
        nd.laplace(h); nd.laplace(u, mode="wrap"); nd.sobel(u, 0); nd.sobel(h, mode="nearest")
        nd.prewitt(u, output=np.float32); nd.gaussian_laplace(x, p)
        nd.gaussian_gradient_magnitude(s[0], 0.4); nd.gaussian_gradient_magnitude(n * 99, 0.4)
        nd.laplace(x, np.empty_like(s[0]))
    """,
    "windows": f"""
        {"; ".join(f"nd.convolve(x, w, mode={mode!r}, cval=2)" for mode in MODES)}
        nd.correlate(h, [[0, 1], [2, 0]], origin=(-1, 0)); nd.convolve(u, np.ones((3, 3)) / 9)
        nd.correlate(u, w); nd.convolve(n > 3, [[1, 2]], int); signal.convolve2d(x, w)
        signal.convolve2d(u, w, "same", "symm"); signal.correlate2d(z, w * 1j, "same", "wrap")
        signal.convolve2d(n, [[1, 2], [3, 4]], "same", fillvalue=3); signal.correlate2d(h, w)
        signal.correlate2d(s[0], s[1], "valid"); nd.median_filter(u, (2, 3), mode="constant")
        nd.binary_dilation(x > 1, [[1, 1], [0, 1]], 2); nd.binary_erosion(n, border_value=1)
        nd.binary_opening(x > -1); nd.binary_closing(x > 1, [[1, 0, 1]])
    """,
}
_IMPORTS = """
from scipy import linalg, ndimage as nd, signal, special, stats
from scipy.spatial.distance import cdist, pdist, squareform
"""


def _arguments(height, width, weights=(5, 6)):
    given, rng = arguments(height, width), np.random.default_rng(width)
    flat = rng.integers(0, 256, (height, width), np.uint8)
    holes = given["x"].copy()
    holes.flat[::17] = np.resize([np.inf, np.nan, -np.inf], len(holes.flat[::17]))
    flat = flat.repeat(7, 0).repeat(7, 1)[:height, :width].copy()
    return given | {"u": flat, "h": holes, "w": rng.normal(size=weights)}


def _traced(family):
    calls = [text for line in FAMILIES[family].splitlines() for text in line.strip().split("; ")]
    calls, given = [*filter(None, calls)], _arguments(8, 11)
    results = "".join(f"        {text},\n" for text in calls)
    source = f"{_IMPORTS}\ndef calls({', '.join(given)}):\n    return (\n{results}    )\n"
    return calls, Traced(module_of(source).calls, **given)


def _check(calls, got, wanted):
    for text, own, right in zip(calls, got[0], wanted[0], strict=True):
        try:
            assert_same([[own]], [[right]], 1e-6 if "(s" in text or " s)" in text else 1e-12)
        except AssertionError as error:
            pytest.fail(f"{text}: {error}")


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_the_trace_and_the_port_give_scipys_results(family):
    calls, traced = _traced(family)
    assert traced.host_steps == []
    # The last arrays are smaller than the filters, which then reflect more than once.
    for other in _arguments(38, 45, (7, 8)) | {"p": 1.3, "k": 3}, _arguments(2, 3, (5, 5)):
        _check(calls, traced.interpreted(**other), traced.in_numpy(**other))
    small = _arguments(3, 5, (5, 5))
    _check(calls, traced.port()(**small), traced.in_numpy(**small))


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_the_compiled_port_does_too(backend, family):
    needs_gpu_port(backend, unless=False)
    (calls, traced), other = _traced(family), _arguments(38, 45, (7, 8)) | {"p": 1.3}
    _check(calls, traced.port(backend)(**other), traced.in_numpy(**other))


@pytest.mark.slow
@pytest.mark.skipif(not COMPILES_ALL, reason="it takes a minute; set KERNELMATCH_COMPILE_ALL=1")
def test_the_cuda_ports_compile(dry_run):  # noqa: F811
    for family in FAMILIES:
        dry_run(_traced(family)[1].function, [], **_arguments(8, 11))
    for dtype in np.float32, np.float64:
        dry_run(special_functions, np.ones((2, 9), dtype))


@pytest.mark.parametrize("mode", MODES)
def test_an_axis_of_one_element_is_filtered(mode):
    traced = Traced(lambda x: ndimage.gaussian_filter(x, 0.5, mode=mode), np.ones((5, 6)))
    thin = {"x": np.arange(2.0)[None]}
    assert_same(traced.port()(**thin), traced.in_numpy(**thin))


def test_an_integer_result_needs_scipys_own_weights():
    def smooth(u, sigma):
        return ndimage.gaussian_filter(u, sigma)

    image = _arguments(20, 21)["u"]
    assert Traced(smooth, image, 0.8).trace.recording.known.fixed == {"sigma"}
    assert Traced(smooth, image / 2, 0.8).trace.recording.known.fixed == set()
    by_argument = Traced(lambda u, w: ndimage.correlate1d(u, w) + 1, image, np.ones(3) / 3)
    assert by_argument.host_steps == ["scipy.ndimage.correlate1d"]


def special_functions(x, y):
    ufuncs = [getattr(special, name) for name in SPECIAL_MEANINGS]
    return tuple(ufunc(*(x, y)[: ufunc.nin]) for ufunc in ufuncs)


def _awkward(dtype):
    """Numbers of every magnitude, near 1 and 2, and wherever a function changes its formula."""
    limits = np.finfo(dtype)
    sizes = np.geomspace(float(limits.tiny) * 1e4, float(limits.max) / 1e3, 4000)
    near = np.geomspace(limits.eps, 1, 500)
    edges = [0, 0.5, 1, 2, 3, np.inf, np.nan]
    x = np.concatenate([sizes, np.linspace(0.01, 40, 6000), near, 1 - near, 2 - near, edges])
    return np.concatenate([x, -x]).astype(dtype)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_special_function_is_close_in_its_tails_too(backend, dtype):
    needs_port(backend)
    x = _awkward(dtype)
    y = np.random.default_rng(0).permutation(x)
    edges = np.array([0, 1, -1, np.inf, -np.inf, np.nan], dtype)
    x, y = np.r_[x, edges.repeat(6)], np.r_[y, np.tile(edges, 6)]
    kernel = ports_of(special_functions, x, y)[backend.name](backend.device)
    got, wanted = call(backend, kernel, special_functions, x, y)
    limits, misses = np.finfo(dtype), {}
    for name, own, right in zip(SPECIAL_MEANINGS, got, wanted, strict=True):
        with np.errstate(all="ignore"):
            units = abs(own - right) / np.maximum(abs(right) * limits.eps, limits.tiny)
            units = np.nan_to_num(units / _allowed_units(name, x, right), nan=np.inf)
            units[(own == right) | (np.isnan(own) & np.isnan(right))] = 0
        if units.max() > 1:
            worst = units.argmax()
            misses[name] = x[worst], y[worst], own[worst], right[worst], units[worst]
    assert not misses, "\n".join(f"{name}: {miss}" for name, miss in misses.items())


def _allowed_units(name, x, right):
    """OpenCL allows erf, erfc and gamma 16 units in the last place."""
    if name == "gammaln":
        return 16 / np.clip(abs(right), 1e-30, 1)  # Near its zeros the error is absolute.
    if x.dtype == np.float64 and name in ("erfc", "erfcx", "ndtr", "log_ndtr"):
        return 16 + np.where(abs(x) < 40, x * x, 0)  # SciPy's own exp(x * x) is this far out.
    return 16


@pytest.mark.slow
@pytest.mark.fresh_processes
def test_tracing_numpy_alone_does_not_import_scipy():
    code = """
import sys, numpy as np
from kernelmatch.compiler import write_ports
write_ports(lambda x: np.i0(x) + 1, {"x": np.ones(9)}, "mine")
sys.exit("scipy" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
