"""Loops that are written as iterators, comprehensions, lists and mapped functions.

Each case takes a matrix and a vector of integers in range(5). With it is the number of parallel
levels of each loop kernel in its port, where `...` stands for the kernels that pack a selection.
"""

import itertools
import math
from decimal import ROUND_HALF_UP, Decimal

import numba
import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy import fftpack, integrate, interpolate, ndimage, sparse, spatial, stats
from scipy.sparse.linalg import spsolve

WEIGHTS, MOVES = [0, 0.5, 2.0, -1.0, 4.0], ((0, 1), (1, 0), (0, -1), (-1, 0), (0, 0))


def over_positions(x, n):
    out = np.zeros_like(x)
    for position in np.ndindex(x.shape):
        out[position] = x[position] * position[1] if x[position] > 0.5 else -1
    for (i, j), value in np.ndenumerate(x):
        out[i, j] += value + i
    return out


def leaving_a_product(x, n):
    found = -1
    for i, j in itertools.product(range(x.shape[0]), range(1, x.shape[1])):
        if x[i, j] < 0.5:
            continue
        if x[i, j] > 0.95:
            found = i * 100 + j
            break
    return x + found


def over_pairs(x, n):
    total = 0.0
    for i, j in itertools.combinations(range(len(x)), 2):
        total += x[i, 0] * x[j, 1]
    return total


def appending_rows(x, n):
    rows = []
    for i in range(x.shape[0]):
        row = []
        for j in range(1, x.shape[1]):
            row.append(x[i, j] - x[i, j - 1])
        rows.append(row)
    return np.array(rows)


def appending_in_a_nest(x, n):
    items = [0.5]
    for i in range(x.shape[0]):
        items.append(x[i, 0])
        for j in range(x.shape[1] - 1, 0, -1):
            items.append(x[i, j] * j)
    items.append(x.max())
    return np.array(items) / len(items) + items[3]


def appending_some(x, n):
    pairs = []
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            if abs(x[i, 0] - x[j, 0]) < 0.3:
                pairs.append((i, j))
    return np.array(pairs)


def reading_while_appending(x, n):
    levels = []
    for i in range(len(n)):
        levels.append(x[0, 0] * n[i])
    for _ in range(len(n)):
        levels.append(levels[-1] * 0.5 + len(levels))
    return np.array(levels)


def comprehensions(x, n):
    height, width = x.shape
    table = np.array([[math.sqrt(x[i, j]) + j for j in range(width)] for i in range(height)])
    flat = np.array([x[i, j] * i for i in range(height) for j in range(width)])
    return table + flat.reshape(x.shape)


def filtering(x, n):
    kept = np.array([value * 2 for value in x[0] if value > 0.3])
    return kept + sum(k * k for k in n if k % 2 if k > 1)


def counting_places(x, n):
    out, place = np.zeros(2 * x.size + 1), 1
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            out[place] = x[i, j]
            place += 2
    return out * place


def counting_unevenly(x, n):
    out, place, other = np.zeros(len(n)), 0, 0
    for i in range(len(n)):
        out[i] = place + other
        place += i
        other += 2
        if n[i] == 4 and i > 3:
            break
    return out + other


def looking_up(x, n):
    out = np.zeros(len(n))
    for i in range(len(n)):
        down, right = MOVES[n[i]]
        out[i] = WEIGHTS[n[i] - 2] * x[1 + down, 1 + right]
    return out


def a_list_as_an_array(x, n):
    totals = [0] * len(n)
    for i in range(len(totals)):
        totals[i] += x[0, 0] * n[i]
    return np.array(totals) + np.array([2.5] * len(n))


def _steps_to_one(value, limit):
    steps = 0
    while value > 1e-3 and steps < limit:
        value, steps = value * value, steps + 1
    return steps, value


_vectorized_steps = np.vectorize(_steps_to_one)


def vectorized(x, n):
    steps, rest = _vectorized_steps(x.astype(np.float32), limit=n)
    return steps, rest, np.vectorize(lambda v: 0 if v < 0.5 else math.log(v), otypes=[float])(x)


@numba.vectorize(["float32(float32, int64)", "float64(float64, int64)"])
def _folded(value, count):
    for _ in range(count):
        value = abs(2 * value - 1)
    return value


def numba_ufunc(x, n):
    return _folded(x, n)


def along_axes(x, n):
    spans = np.apply_along_axis(lambda row, gain: (row.max() - row.min()) * gain, 1, x, 2.0)
    return spans, np.apply_along_axis(lambda column: np.outer(column[:2], column[1:]), 0, x)


class Tally:
    def __init__(self, total, is_high):
        self.total, self.is_high = total, is_high

    def __add__(self, other):
        return Tally(self.total + other.total, self.is_high or other.is_high)


def adding_objects(x, n):
    tally = Tally(0.0, False)
    for row in x:
        tally += Tally(row.sum(), (row > 0.99).any())
    return tally.total + tally.is_high


def with_builtins(x, n):
    best = max(range(len(n)), key=lambda i: x[0, i] * n[i])
    spread = max(abs(v - 0.5) for v in x[1]) - min(x[:, 0]) + min(v for v in x[2] if v > 0.1)
    flags = any(v > 0.97 for v in x[0]) + 2 * all(x[0] > 0.01) + 4 * all(k < 9 for k in n)
    items = list(map(math.sqrt, x[0]))
    items.extend(v * 2 for v in x[1].tolist())
    return np.array(items) * spread + best + flags, x[:, list(range(1, len(n)))], x[:, ()].prod(1)


def with_strides(x, n):
    part = x[1:, ::2]
    shape = part.shape[0] - 2, part.shape[1] - 1, 3, 2
    backwards = as_strided(x[-1, -1:], (4,), (-2 * x.itemsize,))
    return as_strided(part, shape, part.strides * 2).sum((2, 3)), backwards, np.resize(n, (3, 40))


def over_segments(x, n):
    return np.add.reduceat(x, np.arange(0, len(x), 3)), np.maximum.reduceat(x, n, 1)


def integrating(x, n):
    along_rows = integrate.cumulative_trapezoid(x, np.cumsum(n), initial=0)
    return along_rows, integrate.cumulative_trapezoid(x, dx=0.5, axis=0), fftpack.ifft2(x)


def resampling(x, n):
    places = np.indices(x.shape) + np.round(12 * x - 6) / 4
    return [
        ndimage.map_coordinates(x, places, order=order, mode=mode, cval=-1)
        for order in (0, 1)
        for mode in ("constant", "nearest")
    ]


def filtering_with_a_function(x, n):
    near = ndimage.generic_filter(x, lambda w: w[1] - w.max(), (3, 2), mode="wrap")
    return near + np.poly1d([1, 2, 3])(x)


def with_library_objects(x, n):
    count = len(n)
    matrix = sparse.diags([1.0, -3.0, 1.0], [-1, 0, 1], shape=(count, count)).tolil()
    matrix[0, 1] = x[0, 0]
    matrix, tree, u = -matrix.tocsc(), spatial.cKDTree(x[:, :2] * 2), x[0]
    curve = interpolate.interp1d(np.arange(count), x[1] + 1)
    for _ in range(count):
        u = spsolve(matrix, u + 1) + (u @ matrix) / 9
    distances, nearest = tree.query(x[:, 2:4] + 1)
    correlation, _ = stats.spearmanr(x[0], u)
    u = stats.gamma.pdf(abs(u), 2) + stats.t(count).cdf(u) * correlation
    u += x[np.random.default_rng(0).choice(range(len(x))), 0]
    return curve(x[2] * 3) * u, distances + x[nearest, 0] + matrix.shape[0]


def working_on_lists(x, n):
    items = [abs(v - 0.5) for v in x[0]]
    nearest, padded = items.index(min(items)), [0.0, 1.0] + items + [2]  # noqa: RUF005
    gaps = np.array(items[1:]) - np.array(list(reversed(items[:-1])))
    items.sort(reverse=True)
    items.append(9.0)
    medians = [sorted([x[0, i], x[1, i], x[2, i]])[1] for i in range(len(n))]
    return np.array(padded) + nearest, gaps, np.array(items), np.array(sorted(medians))


def filling_a_table_of_lists(x, n):
    table = [[0] * x.shape[1] for _ in range(x.shape[0])]
    for i in range(1, len(table)):
        for j in range(1, len(table[0])):
            table[i][j] = max(table[i - 1][j], table[i][j - 1]) + x[i, j]
    rows = []
    for i in range(len(table)):
        row = []
        for k in range(3):
            row.append(table[i][-1 - k])
        rows.append(row)
    return np.array(rows)


def starting_from_none(x, n):
    least, best, kept = np.inf, None, None
    for i, row in enumerate(x):
        if row.sum() < least:
            least, best = row.sum(), i
        if row[0] > 2:
            kept = row * 2
    return x[best] if kept is None else kept


def with_ranges_as_arrays(x, n):
    picked = x[n, range(len(n))] + range(len(n), 0, -1)
    columns, rows = np.meshgrid(range(x.shape[1]), range(len(x))[::2])
    return picked * np.broadcast(x, n).size, columns + rows


def unpacking_and_raising(x, n):
    done, total = np.zeros(len(n)), 0.0
    for i in range(len(n) - 1):
        left, right = x[0, i : i + 3][:2]
        for j in range(i):
            if done[j] == 0:
                raise ArithmeticError("not yet done")
            total += done[j]
        done[i] = 1 + left * right
    return done * total


def first_near_the_top(x, n):  # noqa: RET503
    for i in range(len(x)):
        if x[i, 0] > 0.9 * x[:, 0].max():
            return x[i] * 2


def joining_lists(x, n):
    numbers, rows, planes = [r.sum() for r in x], [r * 2 for r in x], [x[:3] * k for k in n]
    joiners = np.hstack, np.vstack, np.dstack, np.column_stack, np.squeeze
    joined = [join(items) for join in joiners for items in (numbers, rows, planes)]
    return *joined, np.ptp(numbers) + sum(v * v for v in x.T.flat)


def joining_batches(x, n):
    batches, flat = [x[:1]], x.ravel()
    for start in range(len(x)):
        batches.append(x[start : 2 * start] * start)
    pieces = [flat[start : start + 8] + 1 for start in range(0, x.size, 8)]
    return np.vstack(batches), np.hstack(pieces), batches[2]


def with_computed_lengths(x, n, gain=2.5):
    count = int(x.sum() % 5 + 2)
    table = [[0.0 for _ in range(count)] for _ in range(len(n))]
    for i in range(len(n)):
        table[i][n[i] % count] = x[0, i]
    return np.array(table) * int(Decimal(gain).quantize(Decimal(1), ROUND_HALF_UP))


CALLING = (
    with_computed_lengths,
    joining_lists,
    joining_batches,
    first_near_the_top,
    with_ranges_as_arrays,
    unpacking_and_raising,
    working_on_lists,
    filling_a_table_of_lists,
    starting_from_none,
    with_builtins,
    with_strides,
    over_segments,
    integrating,
    resampling,
    filtering_with_a_function,
)


def dropping_finished_points(x, n):
    z, places, counts = x.copy(), np.arange(x.size), np.zeros(x.size, int)
    z.shape = x.size
    for step in range(len(n)):
        if not len(z):
            break
        np.multiply(z, 1.3, z)
        is_done = z > 1
        counts[places[is_done]] = step
        z, places = z[~is_done], places[~is_done]
    return counts, z


def thinning(x, n):
    rest, kept = x[:, :2], []
    while rest.size > 0:
        kept.append(rest[0, 1])
        rest = rest[abs(rest[:, 0] - rest[0, 0]) > 0.1]
    return np.array(kept)


def growing_and_swapping(x, n):
    history, other = np.array([]), x[0]
    for k in n:
        history, other = other, np.append(history, other.sum() / 9 + k)
    return history, other


def differencing(x, n):
    row = x[0]
    for _ in range(len(n) - 3):
        row = (row[1:] - row[:-1]) / 2
    return row


def indexing_a_selection(x, n):
    high, low, total = x[x > 0.5], x[x < 0.5], 0.0
    for k in n:
        total += high[k]
    if x[0, 0] > 0.9:
        total -= low[0]
    return total + high[1] + low[1]


RESIZING = (
    dropping_finished_points,
    thinning,
    growing_and_swapping,
    differencing,
    indexing_a_selection,
)
CASES = {
    function.__name__: (function, levels)
    for function, levels in [
        (over_positions, [2, 2]),
        (leaving_a_product, [0]),
        (over_pairs, [1]),
        (appending_rows, [1]),
        (appending_in_a_nest, [1]),
        (appending_some, [1, ...]),
        (reading_while_appending, []),
        (comprehensions, [1, 2]),
        (filtering, [1, ...]),
        (counting_places, [2]),
        (counting_unevenly, [0]),
        (looking_up, [1]),
        (a_list_as_an_array, [1]),
        (vectorized, [2, 2]),
        (numba_ufunc, [2]),
        (along_axes, [1, 3]),
        (adding_objects, []),
    ]
}


def arguments(height, width):
    rng = np.random.default_rng(width)
    return {"x": rng.random((height, width)), "n": rng.integers(0, 5, width)}
