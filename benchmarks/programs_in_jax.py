"""The programs of programs.py, rewritten as a user of JAX would, for `port_speed.py` to time.

Each returns the original's outputs, and then the arrays that the original updates.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from programs import CX, CY, WEIGHTS, Chemistry

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_default_matmul_precision", "highest")


def repeated(step, steps, state):
    return lax.fori_loop(0, steps, lambda _, now: step(now), state)


def heat(u, steps, alpha):
    def step(u):
        neighbours = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        return u.at[1:-1, 1:-1].add(alpha * (neighbours - 4 * u[1:-1, 1:-1]))

    return (repeated(step, steps, u),)


def laplacian(a):
    return sum(jnp.roll(a, shift, axis) for axis in (0, 1) for shift in (1, -1)) - 4 * a


def gray_scott(u, v, steps):
    c = Chemistry()

    def step(state):
        u, v = state
        reaction = u * v * v
        return (
            u + c.du * laplacian(u) - reaction + c.feed * (1 - u),
            v + c.dv * laplacian(v) + reaction - (c.feed + c.kill) * v,
        )

    return repeated(step, steps, (u, v))


def lattice_boltzmann(f, steps, tau):
    cx, cy, weights = (table.reshape(9, 1, 1) for table in (CX, CY, WEIGHTS))
    shifts = [*zip(CY.tolist(), CX.tolist(), strict=True)]

    def step(f):
        f = jnp.stack([jnp.roll(f[i], shift, (0, 1)) for i, shift in enumerate(shifts)])
        rho = f.sum(axis=0)
        ux, uy = ((f * c).sum(axis=0) / rho for c in (cx, cy))
        cu = 3 * (cx * ux + cy * uy)
        equilibrium = rho * weights * (1 + cu + 0.5 * cu**2 - 1.5 * (ux**2 + uy**2))
        return f + (equilibrium - f) / tau

    return (repeated(step, steps, f),)


def poisson(source, tolerance, limit):
    def goes_on(state):
        _, change, count = state
        return (change > tolerance) & (count < limit)

    def step(state):
        p, _, count = state
        q = jnp.pad(p, 1, mode="edge")
        new = 0.25 * (q[2:, 1:-1] + q[:-2, 1:-1] + q[1:-1, 2:] + q[1:-1, :-2] - source)
        return new, jnp.abs(new - p).max(), count + 1

    p, _, count = lax.while_loop(goes_on, step, (jnp.zeros_like(source), jnp.inf, 0))
    return p, count


def nbody(position, velocity, mass, steps, dt):
    def step(state):
        position, velocity = state
        d = position[None, :, :] - position[:, None, :]
        pull = (jnp.sum(d**2, axis=-1) + 0.01) ** -1.5 * mass
        velocity += dt * jnp.sum(pull[:, :, None] * d, axis=1)
        return position + dt * velocity, velocity

    return repeated(step, steps, (position, velocity))


def mandelbrot(width, height, limit):
    c = jnp.linspace(-2, 1, width) + 1j * jnp.linspace(-1.2, 1.2, height)[:, None]

    def step(state):
        z, count = state
        alive = jnp.abs(z) <= 2
        return jnp.where(alive, z**2 + c, z), count + alive

    return repeated(step, limit, (jnp.zeros_like(c), jnp.zeros(c.shape, jnp.int32)))[1:]


def kmeans(points, centres, steps):
    def step(centres):
        labels = jnp.sum((points[:, None, :] - centres) ** 2, axis=2).argmin(axis=1)
        totals = jnp.zeros_like(centres).at[labels].add(points)
        return totals / jnp.maximum(jnp.bincount(labels, length=len(centres)), 1)[:, None]

    return (repeated(step, steps, centres),)


def attention(q, k, v):
    return (jax.nn.softmax(q @ k.T / q.shape[1] ** 0.5, axis=-1) @ v,)


def split_step(psi, potential, steps, dt):
    k = 2 * np.pi * jnp.fft.fftfreq(len(psi))
    drift = jnp.exp(-0.5j * dt * (k[:, None] ** 2 + k**2))

    def step(psi):
        psi *= jnp.exp(-1j * dt * (potential + jnp.abs(psi) ** 2))
        return jnp.fft.ifft2(drift * jnp.fft.fft2(psi))

    return (repeated(step, steps, psi),)


def asian_option(normals, spot, strike, rate, volatility):
    dt = 1 / normals.shape[1]
    returns = (rate - volatility**2 / 2) * dt + volatility * np.sqrt(dt) * normals
    paths = spot * jnp.exp(jnp.cumsum(returns, axis=1))
    price = np.exp(-rate) * jnp.maximum(paths.mean(axis=1) - strike, 0).mean()
    return price, jax.scipy.special.ndtr((paths[:, -1] - strike) / spot).mean()


def smoothed_columns(image, sigma):
    """Filter down the columns as `gaussian_filter` does, which JAX lacks."""
    radius = round(4 * sigma)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    padded = jnp.pad(image, ((radius, radius), (0, 0)), mode="symmetric").astype(float)
    terms = (w * padded[n : n + len(image)] for n, w in enumerate(weights / weights.sum()))
    return sum(terms).astype(image.dtype)


def unwarp(image, angle):
    smooth = smoothed_columns(smoothed_columns(image, 1.5).T, 1.5).T
    rows, columns = jnp.indices(image.shape)
    y = jnp.clip(rows * np.cos(angle) + columns * np.sin(angle), 0, image.shape[0] - 1.001)
    x = jnp.clip(columns * np.cos(angle) - rows * np.sin(angle), 0, image.shape[1] - 1.001)
    top, left = y.astype(int), x.astype(int)
    dy, dx = y - top, x - left
    upper, lower = ((1 - dx) * smooth[r, left] + dx * smooth[r, left + 1] for r in (top, top + 1))
    return ((1 - dy) * upper + dy * lower,)


def horizon(height, reach):
    padded = jnp.pad(height, ((0, 0), (0, reach)), constant_values=-jnp.inf)
    steepest = jnp.zeros_like(height)
    for step in range(1, reach + 1):
        ahead = padded[:, step : step + height.shape[1]]
        steepest = jnp.maximum(steepest, (ahead - height) / step)
    return (steepest,)
