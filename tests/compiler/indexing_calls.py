"""Expressions that gather, scatter, scan or select, by family. `numpy_calls` has their inputs.

`n` lies in 0 to 6, and every axis is at least that long.
"""

GATHERS = """
    v[n]; v[n - 3]; x[n[0]]; x[:, n[0]]; x[n, n[::-1]]; x[n[:, :1], n[0]]; s[:, n, n]; s[1, :, n[0]]
    s[n[0] % 5, :, n[1]]; s[..., n[0]]; x[1:, n[0] + 0][::2]; v[n.astype(np.uint8)]; z[n, 1]
    v[n[n > 2]].sum(); x[np.arange(len(x)), n[:, 0]]; np.exp(x)[n, n] + 1; v[n[n[0]]]; x[[k, 0]]
    np.take(x, n); np.take(x, n * 9, 1, mode="wrap"); v.take(n * 9 - 9, mode="clip")
    np.take_along_axis(x, n, 1); np.take_along_axis(x, x.argmax(0)[None], 0); x[np.ix_(n[0], n[1])]
    np.ravel_multi_index((n, n), x.shape); np.roll(x, 1, 1)[n]
    np.unravel_index(n * 5, x.shape)[1]
"""
SCATTERS = """
    assigned(v, n, x); assigned(x, n[0], 3); assigned(x, (n, n[::-1]), y); assigned(z, n[0], v)
    assigned(s, np.s_[:, n[0] - 7], p); assigned(x, [k, 0], x[[0, k]]); increased(v, n[0])
    at(np.add, v, n, x); at(np.add, x, n[:, 0], y); at(np.subtract, n, (n, n), 2)
    at(np.add, s[0], n[0], s[1, :1]); at(np.maximum, n[0], n, n[::-1] + 2); at(np.add, z[0], n, z)
    at(np.minimum, n[0], n, n - 5); put_along(x, n[:, :2], p); at(np.add, v, n, 1)
    at(np.add, z[0], n, x); at(np.subtract, v, n, n > 3)
"""
SCANS = """
    np.cumsum(x); x.cumsum(0); x.cumsum(-1); np.cumsum(s, 1); np.cumsum(n > 3, 1); n.cumsum()
    np.cumprod(v); np.cumsum(z, 0); np.maximum.accumulate(x); np.minimum.accumulate(n.ravel())
    np.nancumsum(np.log(x)); np.logical_or.accumulate(n > 5, 1); np.cumsum(x[:, :3], 0)
"""
SELECTIONS = """
    x[n > 3]; x[n > 9]; s[:, n > 3]; x[y[:, 0] > 0] * 2; np.nonzero(n)[1]; np.flatnonzero(x > y)
    np.argwhere(s > 0.9); x[n > 3][::2]; np.diff(x[n > 3]); x[n > 3].argmax(); x[y[:, 0] > 0, 1:3]
    x[np.where(n > 3)[0]]; assigned(x, n > 3, x[n > 3][::-1]); np.cumsum(x[n > 3])
    np.compress(v > 0, x, 1); np.triu_indices(len(x), 1)[1]; x[n > 3].size + 0
    np.repeat(v, n[0]); np.repeat(x[:3], [1, 0, k], 0); assigned(x, n > 9, np.cumsum(x[n > 9]))
    x[x > 1.8][:9]; x[x > 1.8][-9:]
"""
SEARCHES = """
    np.searchsorted(rising(v), x); rising(v).searchsorted(rising(v), "right")
    np.searchsorted(rising(v), np.log(x)); np.digitize(x, rising(v)[::-1], right=True)
    np.interp(x * 9, rising(v), v); np.interp(rising(v), rising(v), n[0])
    np.digitize(x, [0, p]); np.interp(p, [0, 1], v[:2])
    np.interp(x, [-1, 0, 1], [3, p, 2], left=0, right=k)
"""
SETS = """
    np.unique(n); np.unique(np.log(x.round())); np.unique(n, return_inverse=True)[1]
    np.unique(n, True, False, True)[1]; np.unique(n, return_counts=True)[1]; np.isin(n, n[0] * 2)
"""
HISTOGRAMS = """
    np.bincount(n[0]); np.bincount(n.ravel(), x.ravel(), 20); np.histogram(x)[0]; np.histogram(s)[1]
    np.histogram(s, 7 * k, (0.1, p))[0]; np.histogram(n, 3, weights=x)[0]; np.histogram(n * 0)[1]
    np.histogram(x, rising(v), density=True)[0]; np.histogram2d(x.ravel(), y.ravel(), (3, 4))[0]
    np.histogramdd(x[:, :3], 2, density=True)[0]
"""
FAMILIES = {
    name: [call.strip() for line in text.strip().splitlines() for call in line.split(";")]
    for name, text in [*globals().items()]
    if name.isupper()
}
HELPERS = """
def increased(array, key):
    array = array.copy()
    array[key] += 1
    return array

def at(ufunc, array, key, values):
    array = array.copy()
    ufunc.at(array, key, values)
    return array

def put_along(array, indices, values):
    array = array.copy()
    np.put_along_axis(array, indices, values, 1)
    return array

def rising(v):
    return np.arange(len(v)) - 2 + np.sin(v) / 3
"""
