"""Functions of an image and a step count, with each kind of control flow that users write."""

import logging
import math
import time
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from scipy import ndimage

CASES = {}
log = logging.getLogger(__name__)


def case(*host_steps):
    def register(function):
        CASES[function.__name__] = function, [*host_steps]
        return function

    return register


def blurred(u):
    return 0.2 * (u + np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1))


@case()
def swapping_buffers(u, steps):
    """Which array is the argument depends on whether the count is odd."""
    other = u.copy()
    for _ in range(steps):
        other[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
        u, other = other, u
    u[0] += 1
    return u


@case()
def writing_and_then_rebinding(u, steps):
    """Only the first step writes to the argument."""
    for _ in range(steps):
        u[0] = 1
        u[:, -1] = u[:, -2]
        u = blurred(u)
    return u * 1


@case()
def three_time_levels(u, steps):
    previous, now = u.copy(), u.copy()
    for step in range(steps):
        following = 2 * now - previous + 0.5 * (blurred(now) - now)
        following[3, 4] += math.sin(0.3 * step)
        previous, now = now, following
    return now, previous


@case()
def breaking_on_convergence(u, steps):
    for count in range(steps):  # noqa: B007
        new = blurred(u)
        error = np.abs(new - u).max()
        if error < 0.08:
            break
        u = new
    else:
        count = -1
    return u * 1, count


@case()
def returning_from_a_loop(u, steps):
    for step in range(steps):
        u = blurred(u)
        if step % 2 == 1 and u.std() < 0.09:
            return u, step
    return u * 2, steps


@case()
def continuing(u, steps):
    total = np.zeros_like(u)
    for step in range(1, steps + 1, 2):
        if u.mean() > 0.6 or step == 3:
            u = u / 2
            continue
        total += u
        u = u + 0.1
    return total


@case()
def adaptive_time_step(u, steps):
    t, taken = 0, 0
    while t < steps:
        dt = min(0.7 / float(np.abs(u).max()), steps - t)
        u = u + dt * (blurred(u) - u)
        t += dt
        taken += 1
    return u + t, taken


@case()
def endless_while(u, steps):
    count = 0
    while True:
        u = u * 0.5
        count += 1
        if not 0.01 < u.max() < 9 or count > steps:
            return u


@case()
def recording_history(u, steps):
    frames, means = np.zeros((steps // 2 + 1, *u.shape)), np.empty(steps + 1)
    means[-1] = saved = 0
    for step in range(steps):
        u = blurred(u) + 0.1
        means[step] = u.mean()
        if step % 2 == 0:
            frames[saved] = u
            saved += 1
    return frames, means


@case()
def marching_in_one_array(u, steps):
    field = np.zeros((steps + 1, u.shape[1]))
    field[0] = u[0]
    for n in range(steps):
        field[n + 1, 1:-1] = field[n, 1:-1] + 0.2 * np.diff(field[n], 2) + field[n - 1, 1:-1]
    return field


@case()
def nested_loops(u, steps):
    pressure = np.zeros_like(u)
    for _ in range(steps):
        source = u - blurred(u)
        for _ in range(20):
            pressure = blurred(pressure) - source / 9
        u = u - 0.1 * pressure
    return u + pressure


@case()
def iterating_each_element(u, steps):
    x, escaped = u * 3, np.zeros(u.shape, int)
    for step in range(steps):
        for _ in range(steps):
            x = np.cos(x) + u
        escaped[(x > 1.2) & (escaped == 0)] = step
    return x, escaped


@case()
def summing_rows(u, steps):
    total = 0
    for position, (row, other) in enumerate(zip(u, u[::-1], strict=True)):
        total = total + row * other * position
    return total * steps


@case()
def starting_from_none(u, steps):
    previous = None
    for _ in range(steps + 1):
        slope = blurred(u) - u
        u = u + (slope if previous is None else 1.5 * slope - 0.5 * previous)
        previous = slope
    return u


@case()
def widening_the_dtype(u, steps):
    x = u.astype(np.float32)
    for _ in range(steps + 1):
        x = x * x + u / 3
    return x


@dataclass
class Wave:
    height: np.ndarray
    time: float = 0.0

    def advance(self, dt):
        for _ in range(6):
            self.height = blurred(self.height)
        self.time += dt


@case()
def objects_and_dicts(u, steps):
    wave, state, totals = Wave(u), {"u": u * 2, "n": 0}, SimpleNamespace(mass=0.0)
    for _ in range(steps):
        wave.advance(0.5)
        state = {"u": state["u"] + wave.height * wave.time, "n": state["n"] + 2}
        totals.mass += wave.height.sum()
    return state["u"], state["n"], totals.mass + u[0, 0]


@case()
def closures_and_lists(u, steps):
    fields, calls = [u * 1, u * 2], 0

    def relax(which):
        nonlocal calls
        calls += 1
        fields[which] = blurred(fields[1 - which])

    for _ in reversed(range(steps)):
        relax(0)
        relax(1)
    return fields[0] - fields[1], calls


@case()
def branching_on_values(u, steps):
    if u.max() > steps:
        picked = u
    elif (u > 0.5).any():
        picked = -u
    else:
        return u + 9
    picked *= 2
    return picked + (u.sum() if u.mean() < steps else u.min())


@case()
def printing_and_checking(u, steps):
    assert u.ndim == 2 and np.all(np.isfinite(u)), f"bad input {u.shape}"
    for step in range(steps):
        with np.errstate(all="ignore"):
            u = blurred(u)
            if np.isnan(u).any():
                raise FloatingPointError(f"blew up at step {step}: {u.max():.3f}")
        if step % 10 == 0:
            log.debug("step %d of %d: %s" % (step, steps, u.mean()))  # noqa: UP031
            print(end=f"{u.mean():.3f} {step}/{steps}"[:0])
    return u + 1


@case()
def halving_the_image(u, steps):
    """The shape changes, so the loop is unrolled."""
    width = 1
    while width < 4:
        u = u[width:] + u[:-width]
        width *= 2
    return u * steps


@case()
def batches_of_rows(u, steps):
    result = np.empty(len(u))
    for start in range(0, len(u) * 9, 2):
        result[start % len(u)] = (u[start % len(u)] ** 2).sum() + steps
    return result[::2]


@case()
def transforming(u, steps):
    z = u + 0j
    for _ in range(steps):
        z = np.fft.ifft2(np.fft.fft2(z * np.exp(0.1j * np.abs(z))) * 0.9)
    return z


@case("np.linalg.svd", "scipy.ndimage.median_filter")
def calling_libraries(u, steps):
    _, values, rows = np.linalg.svd(u * 2, full_matrices=False)
    smooth = ndimage.median_filter(u, size=steps + 1, mode="wrap")
    counts = np.zeros(4)
    np.add.at(counts, (u * 4).astype(int), smooth)
    smooth.sort(axis=0)
    return values[:, None] * rows**2, counts + 1, smooth


@case()
def packing_a_selection(u, steps):
    bright = u[u > 0.5] * steps
    return np.median(bright) + u, bright[::2].sum() + len(bright)


@case()
def appending_to_lists(u, steps):
    frames, errors, unused = [u.copy()], [np.float64(1)], []
    for step in range(steps):
        new = blurred(u)
        errors.append(np.abs(new - u).max())
        unused.append(new * step)
        u = new
        if step % 2 == 0:
            frames.append(u)
        if len(errors) > 2 and errors[-2] - errors[-1] < 1e-3:
            break
    return np.stack(frames, axis=-1), np.array(errors), np.mean(frames, axis=0)


@case()
def watching_the_clock(u, steps):
    start = time.perf_counter()
    for _ in range(steps):
        u = blurred(u)
        if time.perf_counter() > start:
            break
    return u * 1


@case()
def iterating_after_a_write_at_a_computed_row(u, steps):
    u[int(u[0, 0] * 5)] *= 2
    for _ in range(steps):
        u += 2
    return u.sum()
