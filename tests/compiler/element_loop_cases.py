"""Explicit loops, as people write them for Numba, on a float64 image `x` and an int32 one `n`.

`CASES` gives each function, and for each loop that becomes a kernel, how many levels of it run in
parallel. A loop with 0 runs in one thread.
"""

import math

import numpy as np

CASES = {}


def kernels(*levels):
    def register(function):
        CASES[function.__name__] = function, [*levels]
        return function

    return register


@kernels(2)
def stencil(x, n):
    out = np.zeros_like(x)
    for i in range(1, x.shape[0] - 1):
        for j in range(1, x.shape[1] - 1):
            out[i, j] = x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1] - 4 * x[i, j]
    return out


@kernels(2)
def keeping_the_last_step(x, n):
    out = np.zeros_like(x)
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            level = x[i, j]
            for step in range(50):  # noqa: B007
                level = grown = level * 1.5 + 0.1
                if level > 9:
                    break
            out[i, j] = step + grown
    return out


@kernels(1, 1)
def along_rows(x, n):
    smooth, totals = np.zeros_like(x), np.zeros(len(x))
    for i in range(len(x)):
        level = x[i, 0]
        for j in range(1, x.shape[1]):
            level = 0.9 * level + 0.1 * x[i, j]
            smooth[i, j] = level
        totals[i] = level
    return smooth, totals, np.cumsum(n, axis=1, dtype=np.int32)


@kernels(2)
def counting_with_while(x, n):
    out, i = np.zeros_like(x), 0
    while i < len(x):
        j = x.shape[1] - 1
        while j > 0:
            ahead = 1
            while ahead <= 5 and j + ahead < x.shape[1]:
                out[i, j] += x[i, j + ahead] / ahead
                ahead += 1
            out[i, j] -= ahead
            j -= 1
        i += 1
    return out * i


@kernels(0)
def while_whose_limit_moves(x, n):
    out, i, limit = np.zeros(len(x)), 0, len(x)
    while i < limit:
        out[i] = x[i, 0]
        limit -= 1
        i += 1
    return out * i


@kernels(2)
def periodic_time_loop(x, n):
    rows, columns = x.shape
    for _ in range(5):
        new = np.empty_like(x)
        for i in range(rows):
            for j in range(columns):
                new[i, j] = 0.5 * (x[i - 1, j] + x[i, (j + 1) % columns])
        x = new
    return x


def escape_time(c, limit):
    z = 0j
    for count in range(limit):
        z = z * z + c
        if abs(z) > 2:
            return count
    return limit


@kernels(2)
def helper_with_early_return(x, n):
    out = np.empty(x.shape, np.int32)
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            out[i, j] = escape_time(complex(-2 + 3 * j / x.shape[1], i / x.shape[0]), 40)
    return out


@kernels(2)
def while_break_and_continue(x, n):
    out = np.zeros(x.shape, np.int64)
    for i in range(len(x)):
        for j in range(len(x[0])):
            if x[i, j] < -1:
                continue
            k, steps = int(n[i, j]) + 1, 0
            while k != 1:
                k = k // 2 if k % 2 == 0 else 3 * k + 1
                steps += 1
                if steps > 10:
                    break
            out[i, j] = steps
    return out


@kernels(2)
def product(x, n):
    out = np.zeros((len(x), len(x)))
    for i in range(len(x)):
        for j in range(len(x)):
            for k in range(x.shape[1]):
                out[i, j] += x[i, k] * n[j, k]
    return out


@kernels(2)
def scalar_reductions(x, n):
    total, count, best, least, found = 1.5, 0, -np.inf, 99, False
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            total += math.sin(x[i, j]) * i
            if x[i, j] > 0:
                count += 1
            if x[i, j] > best:
                best = x[i, j]
            least = min(least, n[i, j] + i)
            if x[i, j] > 1.5:
                found = True
    return total, count, best, least, found


@kernels(1)
def sum_without_arrays(x, n):
    total = 0.0
    for k in range(x.size):
        total += math.sqrt(k + 0.5)
    return total * x[0]


@kernels(2)
def histogram(x, n):
    counts, sums = np.zeros(7, np.int64), np.zeros(7)
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            counts[n[i, j]] += 1
            sums[n[i, j]] -= x[i, j]
    return counts, sums


@kernels(1)
def pair_forces(x, n):
    points = x[:, :3]
    forces = np.zeros_like(points)
    for i in range(len(points)):
        for j in range(i + 1, len(points)):
            d = points[j] - points[i]
            pull = d / np.linalg.norm(d) ** 3
            forces[i] += pull
            forces[j] -= pull
    return forces


@kernels(1)
def symmetric_distances(x, n):
    out = np.zeros((len(x), len(x)))
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            out[i, j] = out[j, i] = np.sqrt(np.sum((x[i] - x[j]) ** 2))
    return out


@kernels(1)
def rows(x, n):
    out = np.empty_like(x)
    for i, row in enumerate(x):
        centred = row - row.mean()
        out[i] = centred / np.abs(centred).max()
    return out


@kernels(2)
def windows(x, n):
    out = np.zeros_like(x)
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            out[i, j] = x[max(i - 1, 0) : i + 2, max(j - 2, 0) : j + 3].mean()
    return out


@kernels(2)
def median_of_windows(x, n):
    out, reach = np.zeros_like(x), min(2, x.shape[0])
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            out[i, j] = np.median(n[i : i + reach, j : j + 3] / 2)
    return out


@kernels(2)
def scratch_made_once(x, n):
    out, window = np.zeros_like(x), np.zeros(3)
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            for k in range(3):
                window[k] = x[i, j - k]
            out[i, j] = np.median(window)
    return out


@kernels(0)
def scratch_that_keeps_an_element(x, n):
    out, window = np.zeros(x.shape[1]), np.zeros(3)
    for j in range(x.shape[1]):
        window[0], window[1] = x[0, j], window[0]
        out[j] = window.sum()
    return out


@kernels(2)
def marking(x, n):
    seen = np.zeros(9, bool)
    for i in range(x.shape[0]):
        for j in range(0, x.shape[1], len(x) // 4):
            seen[n[i, j]] = True
    return seen


@kernels(1, 1, 2)
def through_views(x, n):
    flat, z = x.ravel(), np.zeros(x.shape, complex)
    for k in range(flat.size):
        if flat[k] < 0:
            flat[k] = 0
    for k in range(x.size):
        z.flat[k] = k
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            z.imag[i, j] = x[i, j]
    return z


@kernels(1)
def selections_in_rows(x, n):
    out = np.zeros(len(x))
    for i, row in enumerate(x):
        bright = row[row > 1]
        out[i] = bright.mean() + bright.size if len(bright) else -1
    return out


@kernels(1, 1)
def red_then_black(x, n):
    for colour in range(2):
        for i in range(1, x.shape[0] - 1):
            for j in range(1 + (i + colour) % 2, x.shape[1] - 1, 2):
                x[i, j] = 0.25 * (x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1])


@kernels(2)
def flattened_by_hand(x, n):
    rows, columns = x.shape
    out = np.empty(x.size)
    for i in range(rows):
        for j in range(columns):
            out[i * columns + j] = x[i, columns - 1 - j]
    return out


@kernels(1)
def every_other_in_place(x, n):
    line = x[0]
    for i in range(1, len(line) - 1, 2):
        line[i] = line[i - 1] + line[i + 1]


@kernels(1)
def recurrence_in_each_row(x, n):
    for i in range(x.shape[0]):
        for j in range(x.shape[1] - 2, -1, -1):
            x[i, j] += 0.5 * x[i, j + 1]


@kernels(1)
def private_array(x, n):
    out = np.empty(len(x))
    for i in range(len(x)):
        work = x[i].copy()
        for j in range(1, len(work)):
            k = j
            while k > 0 and work[k - 1] > work[k]:
                work[k - 1], work[k] = work[k], work[k - 1]
                k -= 1
        out[i] = work[2] + x[i, 2]
    return out


@kernels(1)
def sparse_rows(x, n):
    starts, values, columns = np.arange(len(x) + 1) * 3, x.ravel(), n.ravel()
    out = np.empty(len(x))
    for i in range(len(x)):
        span = slice(starts[i], starts[i + 1])
        out[i] = values[span] @ x[0][columns[span]]
    return out


@kernels(0)
def recurrence(x, n):
    line, out = x.ravel(), np.empty(x.size)
    level = 0.0
    for i in range(x.size):
        level = 0.9 * level + line[i]
        out[i] = level
    return out


@kernels(0)
def wavefront(x, n):
    cost = np.zeros((x.shape[0] + 1, x.shape[1] + 1))
    for i in range(1, x.shape[0] + 1):
        for j in range(1, x.shape[1] + 1):
            cost[i, j] = x[i - 1, j - 1] + min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
    return cost


@kernels(0)
def first_above(x, n):
    line = x.ravel()
    for i in range(x.size):
        if line[i] > 1:
            return i
    return -1


@kernels(0)
def scatter_keeps_the_last(x, n):
    out = np.zeros(7)
    for j in range(x.shape[1]):
        out[n[0, j]] = x[0, j]
    return out


@kernels(0)
def position_of_the_best(x, n):
    best, where = -np.inf, 0
    for j in range(x.shape[1]):
        if x[0, j] > best:
            best, where = x[0, j], j
    return best, where


@kernels(1)
def elimination(x, n):
    a = x[:, : len(x)] + 50 * np.eye(len(x))
    for k in range(len(a)):
        for i in range(k + 1, len(a)):
            factor = a[i, k] / a[k, k]
            for j in range(k, len(a)):
                a[i, j] -= factor * a[k, j]
    return a


@kernels(2)
def three_channels(x, n):
    out = np.zeros((*x.shape, 3))
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            colour = np.array([x[i, j], 1.0, n[i, j]])
            for _ in range(n[i, j]):
                colour = colour[::-1] * 0.5 + colour
            out[i, j] = colour
    return out


@kernels(1)
def sentinels_beside_bytes(x, n):
    pixels, out, darkest = (n[0] * 40).astype(np.uint8), np.zeros(x.shape[1]), 1000
    for j in range(len(pixels)):
        left = pixels[j - 1] if j > 0 else -1
        out[j] = left if left < 100 else min(pixels[j], 200) // 2 + 7
        darkest = min(darkest, pixels[j])
    return out, darkest


@kernels(1)
def stores_that_wrap(x, n):
    out = np.zeros(x.shape[1], np.uint8)
    for j in range(len(out)):
        out[j] = n[0, j] * 100 - 7 + int(64 * 2**-j)
    return out


def ranking_rows(x, n):
    out = np.empty(len(x))
    for i in range(len(x)):
        out[i] = np.argsort(x[i])[0] + 1
    return out


def brightening(pixels):
    out = np.zeros(len(pixels))
    for i in range(len(pixels)):
        out[i] = max(pixels[i], 100) + 100
    return out


def checking(x, n):
    out = np.empty(len(x))
    for i in range(len(x)):
        assert x[i] < 100, "too large"
        out[i] = x[n[i]] + math.sqrt(x[i]) + 1 / float(x[i] - 7) + int(n[i]) ** 15
    return out


def arguments(height, width):
    rng = np.random.default_rng(height)
    return {
        "x": rng.normal(size=(height, width)),
        "n": rng.integers(0, 7, (height, width), np.int32),
    }
