"""Expressions that are ported with no host step, by family.

`x` and `y` are float64 images of one shape, `s` a float32 stack of them, `n` an image of int32, `v`
a vector as long as a row, and `z` a complex image. `k` is the int 2, and `p` the float 0.7.
"""

import numpy as np

MOVEMENT = """
    x.reshape(-1); x.reshape(x.shape[1], -1); s.reshape(len(s), -1)[1]; s.reshape(-1, x.shape[1])
    x.T.ravel(); x[1:].flatten(); x.reshape(len(x) // 2, 2, -1).mean(1); x[None, :, None].squeeze()
    s.transpose(2, 0, 1); np.swapaxes(s, 0, -1); np.moveaxis(s, 0, -1); np.expand_dims(v, (0, 2))
    np.flip(s, (0, 2)); np.flipud(x); np.fliplr(x); np.rot90(x); np.rot90(s, 3, (1, 2))
    np.roll(x, 3); np.roll(x, -k, 1); np.roll(s, (1, -2), (2, 1)); np.roll(v, 50)
    np.roll(x, (1, 1), 0); np.pad(x, k)
    np.pad(x, ((1, 2), (0, 3)), constant_values=((5, 6), (7, p))); np.pad(v, (2, 1), "edge")
    np.pad(x, k, "wrap"); np.pad(x, (1, 3), "reflect"); np.pad(n, 2, mode="symmetric")
    np.concatenate([x, y[1:], n]); np.concatenate((x, v), None); np.concatenate([[0], v, [p]])
    np.stack([x, n], -1); np.vstack([v, x]); np.hstack([x, y]); np.dstack([x, y])
    np.column_stack([v, x.T]); np.append(v, p); np.array([x, y])
    np.array([[p, 1], [x[0, 0], v.sum()]]); np.atleast_3d(v); np.tile(v, (k, 2)); np.tile(x, 2)
    np.repeat(x, k, 0); x.repeat(3); np.broadcast_to(v, s.shape); np.gradient(x)[1]
    np.gradient(n, p, axis=0); np.gradient(x, 2, p, edge_order=2)[0]; np.gradient(s)[2]
    np.diff(x, 2, 0); np.diff(v, prepend=0); np.diff(n > 3); np.diag(v); np.diagonal(x)
    np.triu(x, k); np.tril(s); x[[2, 0, -1]]; s[:, ORDER, 1:]; s[1, :, [0, 2]]
    np.take(x, [1, 1], 1); x[::-3, 1::2]; assigned(x, np.s_[1::2, ::-3], 7)
    assigned(x, np.s_[[0, 2], 1:], v[1:]); assigned(x, n > 3, -y[n > 3])
    assigned(s, np.s_[:, n > 3], s[::-1][:, n > 3] * 2); assigned(x, v[:1].sum() * y[:, 0] > 0, v)
    assigned(s, np.s_[1, x > 0], p); through_reshape(x); bounced(s.transpose(1, 2, 0), n > 3)
    with_diagonal(x); x.ravel("F") * 1; s.reshape(len(v), -1, order="F") * 1; np.atleast_2d(v, x)[0]
"""
REDUCTIONS = """
    x.sum(1); s.sum((0, 2)); s.sum((1, 2), keepdims=True); s.mean(1); n.sum(-1); n.mean((0, 1))
    s.max(-1); n.min(1, keepdims=True); (n > 3).any(1); (n > 0).all(0); np.ptp(x, 1)
    np.count_nonzero(n, 1); x.prod(1); n[:3].prod(0); x.std(1, ddof=1); s.var((1, 2))
    np.average(x, 1, v**2); np.sum(x, 1, where=y > 0); x.argmin(); n.argmax(0); n.argmin(1)
    s.argmax(0, keepdims=True); (n > 3).argmax(1); holes(x).argmax(1); np.nansum(holes(x), 1)
    np.nanmean(holes(x)); np.nanmin(holes(x), 0); np.nanmax(holes(x), 1)
    np.nanstd(holes(x), 1, ddof=1); np.nanvar(holes(x)); np.nanargmin(holes(x), 1)
    np.nanprod(holes(x), 0); s[:, n > 3].mean(1); s[:, n > 3].sum(0).max(); x[y[:, 0] > 0].std(0)
    np.maximum.reduce(x, 1); np.trace(x); np.linalg.norm(x); np.linalg.norm(s, axis=0)
    np.linalg.norm(x, 1, 1, True); np.allclose(x, x + 1e-12); x @ y.T; x @ v; v @ v; x[:, 0] @ y
    s @ x.T; np.dot(s, v); np.inner(x, y); np.outer(v, x[:, 0]); n.dot(n.T)
    np.einsum("ij,ij->i", x, y); np.einsum("kij,j", s, v); np.einsum("...j,ij->...i", s, x)
    np.einsum("ij->", x); np.einsum("ij,kj,j->ki", x, y, v); np.tensordot(s, x)
    np.subtract.outer(v, v); np.cross(x[:, :3], y[:, 1:4]); np.vecdot(z, x, axis=0)
"""
CREATION = """
    np.arange(len(x)); np.arange(k, 20, 3); np.arange(0, 1, p / 9); np.arange(5.0, dtype=np.float32)
    np.linspace(0, p, len(v)); np.linspace(-1, 1, 7, endpoint=False)
    np.linspace(v.min(), 9, k, dtype=int); np.meshgrid(v, x[:, 0])[1]
    np.meshgrid(v, v, v, indexing="ij", sparse=True)[1]; np.indices(x.shape)
    np.mgrid[0:len(x), -1:1:5j]; np.ogrid[:k, 1:len(v):2][1]
    np.fromfunction(lambda i, j: i * j + p, x.shape); np.eye(len(v), 4, 1); np.identity(k)
    np.full((k, len(v)), v); np.ones(x.shape[::-1], bool); x * TABLE[1]; x[:, :3] * np.exp(-TABLE)
    x[:2, :2] * [[1, 2], [3, 4]]; x / x.size + len(x) ** 0.5; LARGE[: len(x), : len(v)] ** 2 + x
    x[:3, :3] @ np.linalg.inv(np.diag(TABLE)); np.isclose(x, y, atol=p)
"""
COMPLEX = """
    z * z.conj() + 1j * x; z / (y + 2j); 1 / z; z**2; z**-3; z**p; z**0.5; -z - p * 1j; abs(z)
    np.angle(z); np.exp(z); np.log(z); np.sqrt(z); np.sin(z) + np.cos(z); np.sinh(z) * np.cosh(z)
    z.real * z.imag; z.sum(); z.mean(1); z.std(0); z[:4].prod(0); z @ z.T; np.vdot(z, z); z == z.T.T
    np.isfinite(z / (y > 0)); z.astype(np.complex64) * s[0]; np.where(x > 0, z, 1j)
    np.roll(z, 1, 0); np.pad(z, 1); with_parts(z, x); np.arcsin(x + 0j); np.arccos(z)
"""
CONVENIENCES = """
    np.select([x > 1, y > 0], [1, s[0]], p); np.select([n > 3], [n]); np.isin(n, [2, 3]); np.sinc(n)
    np.sinc(s); np.polyval([1, 0, p], z); np.polyval(TABLE, n); np.array_equal(x, y)
    np.trapezoid(x, v); np.trapezoid(s, dx=p, axis=1); np.kron(x, [[1, 2, 3], [4, 5, 6]])
    np.convolve(v, TABLE); np.convolve(v, [1, 2, 3, p], "same"); np.correlate(v, [1, 2j], "same")
    np.correlate(n[0], ORDER); np.r_[0, v, p]; np.r_[s[0, 0], 1.5]; np.r_[1:k + 3, v]; np.c_[v, x.T]
    np.split(x, 2)[1]; np.hsplit(x, [1, k + 2])[1]; x.T.flat[::3]; through_flat(x)
    z > 1; z <= z.real
    sliding_window_view(x, (3, k)) * 1; sliding_window_view(s, 3, axis=1).sum(-1)
    assigned(x, np.where(y > 0), p); x[np.nonzero(y)].sum()
    (x @ x.T)[np.triu_indices(len(x), 1)].sum()
    assigned(x @ x.T, np.diag_indices(len(x)), 0); assigned(x, np.tril_indices_from(x, -1), 0)
    x[np.unravel_index(y.argmax(), y.shape)]; x.astype("f4", order="C") * x.nbytes
"""
SIGNALS = """
    np.fft.fftfreq(len(v), p); np.fft.rfftfreq(len(v)); np.fft.fftshift(x); np.fft.ifftshift(s, 2)
    np.logspace(0, p, len(v)); np.logspace(1, 3, k, False, 2); np.geomspace(-p, -90, len(v))
    np.linspace(v, 2, k + 1); np.linspace(0, x, 3, axis=-1); np.hanning(len(v)); np.hamming(k - 1)
    np.blackman(len(x)); np.bartlett(len(v)); np.vander(v, 4); np.vander(n[0], increasing=True)
    np.convolve(x.ravel(), v); np.convolve(v, holes(x).ravel(), "same"); np.polyval(v, x)
    np.correlate(v, z[0], "full"); np.convolve(n.ravel(), n[0], "valid"); np.gradient(x, v, axis=1)
    np.gradient(holes(v), np.arange(len(v))); np.trapezoid(x, y, axis=0); np.ediff1d(n)
    np.unwrap(x * 9, axis=0); np.unwrap(v * 9, 3, period=4)
"""
MATRICES = """
    np.diagonal(s, 1, 2, 1); np.diag(x, -k); np.diag(v, k); np.diagflat(n[:2, :2], -1); x.trace(1)
    np.tri(len(x), len(v), k); with_diagonal(x[:, :5], v[:5]); np.block([[x, y], [v, n[0]]])
    np.array_split(x, 4, 1)[1]; np.delete(x, k, 1); np.delete(v, -1); np.insert(v, 0, p)
    np.insert(x, k, y[:, 0], 1); np.rollaxis(s, 2); np.array(v, ndmin=3); np.cov(x); np.cov(n[0])
    np.cov(z, x, False, ddof=k); np.corrcoef(v, n[0]); np.corrcoef(x, rowvar=False)
    np.linalg.norm(x, 1); np.linalg.norm(s, -np.inf, (2, 0), True); np.linalg.norm(z, 3, 0)
    np.linalg.norm(n[0], 0); np.linalg.norm(v, np.inf); np.linalg.inv(x[:3, :3])
    np.linalg.det(s[:, :2, :2]); np.linalg.solve(n[:2, :2] + 9 * np.eye(2), x[:2, :3])
"""
OPTIONS = """
    x.sum(1, initial=p); n.prod(0, float, where=n > 3); x.max(0, initial=p, where=y > 0)
    x[x > 9].min(initial=k); x.mean(1, where=v > v.min()); s.std(0, np.float64); x.var(where=y > 0)
    (n > 0).all(1, where=x > 0); np.sum(x, 0, out=v.copy()); np.add.reduce(n, 1, dtype=float)
    np.ptp(x, 0, keepdims=True); np.angle(z, deg=True); np.signbit(x * 0); np.modf(x / (y > 0))[0]
    np.isposinf(x / (y > 0)); np.isneginf(x / (y > 0)); np.ldexp(s, n - 3); np.ldexp(x, k)
    np.nan_to_num(z / (y > 0), posinf=k, neginf=0); np.nan_to_num(holes(x), copy=False)
    n ** n[::-1]; 3 ** np.arange(len(v)); np.logaddexp2(x, y); np.round(z, 1); np.isreal(z * n)
    np.tanh(z * 9); np.tan(z); np.log10(z); np.choose(n % 3, [x, p, v]); np.fix(x)
    np.choose(n - 2, [1, 2, 4], mode="clip")
    np.piecewise(x, [x < 0, y > 1], [abs, p, lambda t: t * t])
"""
FAMILIES = {
    name: [call.strip() for line in text.splitlines() for call in line.split("; ") if call.strip()]
    for name, text in vars().items()
    if name.isupper()
}
_HELPERS = """
from numpy.lib.stride_tricks import sliding_window_view

ORDER = np.array([3, 0, 1])
TABLE = np.array([0.5, 2.0, 3.0])
LARGE = np.arange(2500.0).reshape(50, 50)

def assigned(array, key, value):
    array = array.copy()
    array[key] = value
    return array

def holes(x):
    return np.where(x > 1, np.nan, x)

def through_reshape(x):
    x = x.copy()
    x.reshape(-1)[::5] = 0
    x[1:].ravel()[1] += 1
    return x

def through_flat(x):
    x = x.copy()
    x.T.flat[::5] = 0
    np.putmask(x, x > 1, 1)
    return x

def bounced(f, wall):
    f = f.copy()
    at_wall = f[wall, :]
    f[wall, :] = at_wall[:, [4, 3, 2, 1, 0]]
    return f

def with_diagonal(x, values=np.inf):
    x = x.copy()
    np.fill_diagonal(x, values)
    return x

def with_parts(z, x):
    z = z.copy()
    z.imag = x
    z.real += z.imag
    z[1:].imag[:, 0] = 2
    return z
"""


def source_of(calls):
    results = "".join(f"        {call},\n" for call in calls)
    return f"{_HELPERS}\ndef calls(x, y, s, n, v, z, k, p):\n    return (\n{results}    )\n"


def arguments(height, width):
    rng = np.random.default_rng(height)
    x, y = rng.normal(size=(2, height, width))
    s, n = rng.random((5, height, width), np.float32), rng.integers(0, 7, x.shape, np.int32)
    return {
        "x": x,
        "y": y,
        "s": s,
        "n": n,
        "v": rng.normal(size=width),
        "z": x + 1j * y,
        "k": 2,
        "p": 0.7,
    }
