"""Discards a rerun whose random draws are not those of the reference's own call.

`rng.poisson(x)` takes more or fewer bits as `x` changes, so one nudged element can shift every
later draw. That is no rounding, and a tolerance that took it in would pass other draws too.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.randomness.converted_draws import converting_draws
from kernelmatch.verification.tolerance.reruns import MAX_PLAUSIBLE_ERROR, Reference, Results

_SAMPLED_ELEMENTS = 4096


class OtherDrawsError(Exception):
    """A rerun drew other numbers, so it tells nothing about rounding."""


class UsualDraws:
    """A sample of each array that a reference draws on one problem."""

    def __init__(
        self, run: Reference, arrays: Sequence[Array], parameters: Mapping[str, Any]
    ) -> None:
        _, self._samples = _with_samples(run, arrays, parameters)
        self.has_floats = any(sample.dtype.kind == "f" for sample in self._samples)

    def required(self, run: Reference) -> Reference:
        """Return a reference that raises OtherDrawsError unless its draws are near these."""

        def checked(arrays: Sequence[Array], parameters: Mapping[str, Any]) -> Results:
            results, samples = _with_samples(run, arrays, parameters)
            if len(samples) != len(self._samples) or not all(map(_is_near, samples, self._samples)):
                raise OtherDrawsError
            return results

        return checked


def _with_samples(
    run: Reference, arrays: Sequence[Array], parameters: Mapping[str, Any]
) -> tuple[Results, list[Array]]:
    samples: list[Array] = []

    def note(drawn: Array) -> Array:
        samples.append(np.array(drawn.flat[:: max(1, drawn.size // _SAMPLED_ELEMENTS)]))
        return drawn

    with converting_draws(note):
        return run(arrays, parameters), samples


def _is_near(sample: Array, usual: Array) -> bool:
    if sample.shape != usual.shape or usual.dtype.kind != "f":
        return np.array_equal(sample, usual)
    atol = MAX_PLAUSIBLE_ERROR * np.abs(usual[np.isfinite(usual)]).max(initial=0)
    return np.allclose(sample, usual, rtol=0, atol=atol, equal_nan=True)
