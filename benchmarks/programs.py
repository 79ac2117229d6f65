"""Twelve NumPy programs of the kind that people want on a GPU, written as they write them.

`NAME_examples(n)` makes a program's arguments, and `FULL[NAME]` is the n that it is measured at:

    kernelmatch run benchmarks/programs.py:heat --examples benchmarks/programs.py:heat_examples --size 2048

`EXAMPLES[NAME](rng, n)` makes them from a random generator of your own.
"""
from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy import ndimage, special


def heat(u, steps, alpha=0.2):
    for _ in range(steps):
        u[1:-1, 1:-1] += alpha * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return u


@dataclass
class Chemistry:
    du: float = 0.16
    dv: float = 0.08
    feed: float = 0.035
    kill: float = 0.06


def laplacian(a):
    return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a


def gray_scott(u, v, steps, c=Chemistry()):
    for _ in range(steps):
        reaction = u * v * v
        u, v = (u + c.du * laplacian(u) - reaction + c.feed * (1 - u),
                v + c.dv * laplacian(v) + reaction - (c.feed + c.kill) * v)
    return u, v


CX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
CY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)


def lattice_boltzmann(f, steps, tau=0.8):
    for _ in range(steps):
        for i in range(9):
            f[i] = np.roll(f[i], (CY[i], CX[i]), axis=(0, 1))
        rho = f.sum(axis=0)
        ux = np.sum(f * CX[:, None, None], axis=0) / rho
        uy = np.sum(f * CY[:, None, None], axis=0) / rho
        for i in range(9):
            cu = 3 * (CX[i] * ux + CY[i] * uy)
            f[i] += (rho * WEIGHTS[i] * (1 + cu + 0.5 * cu**2 - 1.5 * (ux**2 + uy**2)) - f[i]) / tau
    return f


def poisson(source, tolerance=1e-3, limit=200):
    p = np.zeros_like(source)
    change, count = np.inf, 0
    while change > tolerance and count < limit:
        q = np.pad(p, 1, mode="edge")
        new = 0.25 * (q[2:, 1:-1] + q[:-2, 1:-1] + q[1:-1, 2:] + q[1:-1, :-2] - source)
        change = np.abs(new - p).max()
        p, count = new, count + 1
    return p, count


def nbody(position, velocity, mass, steps, dt=1e-3):
    for _ in range(steps):
        d = position[None, :, :] - position[:, None, :]
        inverse_cube = (np.sum(d**2, axis=-1) + 0.01) ** -1.5
        velocity += dt * np.einsum("ij,ijk->ik", inverse_cube * mass, d)
        position += dt * velocity


def mandelbrot(width, height, limit=100):
    x, y = np.meshgrid(np.linspace(-2, 1, width), np.linspace(-1.2, 1.2, height))
    c = x + 1j * y
    z, count = np.zeros_like(c), np.zeros(c.shape, np.int32)
    for _ in range(limit):
        alive = np.abs(z) <= 2
        z[alive] = z[alive] ** 2 + c[alive]
        count += alive
    return count


def kmeans(points, centres, steps):
    for _ in range(steps):
        labels = ((points[:, None, :] - centres[None]) ** 2).sum(axis=2).argmin(axis=1)
        totals = np.zeros_like(centres)
        np.add.at(totals, labels, points)
        centres = totals / np.maximum(np.bincount(labels, minlength=len(centres)), 1)[:, None]
    return centres


def attention(q, k, v):
    scores = q @ k.T / q.shape[1] ** 0.5
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ v


def split_step(psi, potential, steps, dt=1e-3):
    k = 2 * np.pi * np.fft.fftfreq(len(psi))
    drift = np.exp(-0.5j * dt * (k[:, None] ** 2 + k[None, :] ** 2))
    for _ in range(steps):
        psi = psi * np.exp(-1j * dt * (potential + np.abs(psi) ** 2))
        psi = np.fft.ifft2(drift * np.fft.fft2(psi))
    return psi


def asian_option(normals, spot=100.0, strike=100.0, rate=0.03, volatility=0.2):
    dt = 1 / normals.shape[1]
    paths = spot * np.exp(np.cumsum((rate - volatility**2 / 2) * dt + volatility * np.sqrt(dt) * normals, axis=1))
    payoff = np.maximum(paths.mean(axis=1) - strike, 0)
    return np.exp(-rate) * payoff.mean(), special.ndtr((paths[:, -1] - strike) / spot).mean()


def unwarp(image, angle=0.3):
    smooth = ndimage.gaussian_filter(image, 1.5)
    rows, columns = np.indices(image.shape)
    y = np.clip(rows * np.cos(angle) + columns * np.sin(angle), 0, image.shape[0] - 1.001)
    x = np.clip(columns * np.cos(angle) - rows * np.sin(angle), 0, image.shape[1] - 1.001)
    top, left = y.astype(int), x.astype(int)
    dy, dx = y - top, x - left
    return ((1 - dy) * ((1 - dx) * smooth[top, left] + dx * smooth[top, left + 1])
            + dy * ((1 - dx) * smooth[top + 1, left] + dx * smooth[top + 1, left + 1]))


def horizon(height, reach=64):
    """Explicit loops, as people write for Numba: the steepest rise to the east of each cell."""
    rows, columns = height.shape
    steepest = np.zeros_like(height)
    for r in range(rows):
        for c in range(columns):
            step = 1
            while step <= reach and c + step < columns:
                rise = (height[r, c + step] - height[r, c]) / step
                if rise > steepest[r, c]:
                    steepest[r, c] = rise
                step += 1
    return steepest


horizon_jitted = njit(horizon)  # At its FULL size, plain Python would need minutes.


EXAMPLES = {
    "heat": lambda rng, n: (rng.random((n, n)), 200),
    "gray_scott": lambda rng, n: (1 - 0.2 * rng.random((n, n)), 0.3 * rng.random((n, n)), 200),
    "lattice_boltzmann": lambda rng, n: (WEIGHTS[:, None, None] * (1 + 0.01 * rng.random((9, n, n))), 100),
    "poisson": lambda rng, n: (rng.standard_normal((n, n)),),
    "nbody": lambda rng, n: (rng.random((n, 3)), np.zeros((n, 3)), rng.random(n) / n, 5),
    "mandelbrot": lambda rng, n: (n, n),
    "kmeans": lambda rng, n: (rng.random((n, 8)), rng.random((32, 8)), 5),
    "attention": lambda rng, n: tuple(rng.standard_normal((3, n, 64), np.float32)),
    "split_step": lambda rng, n: (rng.random((n, n)) + 0j, rng.random((n, n)), 20),
    "asian_option": lambda rng, n: (rng.standard_normal((n, 252)),),
    "unwarp": lambda rng, n: (rng.random((n, n), np.float32),),
    "horizon": lambda rng, n: (rng.random((n, n), np.float32),),
}
FULL = dict(heat=2048, gray_scott=1024, lattice_boltzmann=512, poisson=1024, nbody=4096, mandelbrot=1024,
            kmeans=500_000, attention=8192, split_step=1024, asian_option=200_000, unwarp=4096, horizon=2048)


def heat_examples(n):
    return EXAMPLES["heat"](np.random.default_rng(0), n)


def gray_scott_examples(n):
    return EXAMPLES["gray_scott"](np.random.default_rng(0), n)


def lattice_boltzmann_examples(n):
    return EXAMPLES["lattice_boltzmann"](np.random.default_rng(0), n)


def poisson_examples(n):
    return EXAMPLES["poisson"](np.random.default_rng(0), n)


def nbody_examples(n):
    return EXAMPLES["nbody"](np.random.default_rng(0), n)


def mandelbrot_examples(n):
    return EXAMPLES["mandelbrot"](np.random.default_rng(0), n)


def kmeans_examples(n):
    return EXAMPLES["kmeans"](np.random.default_rng(0), n)


def attention_examples(n):
    return EXAMPLES["attention"](np.random.default_rng(0), n)


def split_step_examples(n):
    return EXAMPLES["split_step"](np.random.default_rng(0), n)


def asian_option_examples(n):
    return EXAMPLES["asian_option"](np.random.default_rng(0), n)


def unwarp_examples(n):
    return EXAMPLES["unwarp"](np.random.default_rng(0), n)


def horizon_examples(n):
    return EXAMPLES["horizon"](np.random.default_rng(0), n)


def horizon_jitted_examples(n):
    return horizon_examples(n)
