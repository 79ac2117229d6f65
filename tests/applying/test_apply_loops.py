"""`km.apply` checks a long loop as far as it can, and keeps its own calls off the user's screen."""

import sys
import threading

import numpy as np
import pytest

import kernelmatch as km
from kernelmatch.core.silenced_output import silenced_output

LENGTH = 3001
"""No probe has this length."""


@km.operation(
    inputs=lambda shape, rng: rng.random(shape),
    tolerance="measured",
    step_counts="steps",
    reference_size=600,
)
def chaotic_map(x, steps=120):
    for _ in range(steps):
        x = 3.9 * x * (1 - x)
    return x


def reordered(name, fault):
    def kernel(out, x, steps):
        for _ in range(steps):
            x = 3.9 * (x - x * x) * (1 - fault * (x.size == LENGTH))
        out[...] = x

    return km.implementation("chaotic_map", backend="numpy", name=name)(lambda device: kernel)


def test_a_chaotic_result_is_checked_at_fewer_steps_and_comes_with_a_warning():
    x = np.random.default_rng(0).random(LENGTH)
    with pytest.warns(UserWarning, match="The full count, steps=120, could not be checked"):
        km.apply(chaotic_map, x, implementation=reordered("right", 0))
    with pytest.raises(km.KernelmatchError, match="your data with steps=1"):
        km.apply(chaotic_map, x, implementation=reordered("damped", 1e-6))


def test_a_function_prints_only_where_it_computes_the_result(capsys):
    def talkative(x):
        print("out", x.size)
        print("err", x.size, file=sys.stderr)
        return x + 1

    def build(device):
        return lambda out, x: np.add(x, 1, out=out)

    quiet = km.implementation("talkative", backend="numpy", name="quiet")(build)
    km.apply(talkative, np.arange(50.0))
    assert capsys.readouterr() == ("out 50\n", "err 50\n")
    km.apply(talkative, np.arange(50.0), implementation=quiet)
    assert capsys.readouterr() == ("", "")


def test_other_threads_are_not_silenced(capsys):
    stream = sys.stdout
    with silenced_output():
        print("dropped")
        thread = threading.Thread(target=print, args=["kept"])
        thread.start()
        thread.join()
    assert (capsys.readouterr().out, sys.stdout) == ("kept\n", stream)
