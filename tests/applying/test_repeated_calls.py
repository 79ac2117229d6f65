"""A repeated call of `km.apply` skips the planning, and gives what planning would."""

from dataclasses import dataclass
from types import ModuleType

import numpy as np
import pytest
from backend_names import opened

import kernelmatch as km
from kernelmatch.applying import apply_arrays
from kernelmatch.applying.code_key import CodeSnapshot

X, Y = np.random.default_rng(0).random((2, 20, 30))
SOURCE = """
import numpy as np

GAIN, TAPS, TABLE, OPTIONS = 2.0, [1.0, 2.0], np.ones(3), {"shift": [1.0]}

class Settings:
    scale = 1.0

    def offset(self):
        return self.level

SETTINGS = Settings()
SETTINGS.level = 0.0

def helper(x, power=2, *, sign=1):
    return sign * x**power

def make():
    weight = 1.0
    def f(x):
        total = GAIN * helper(x) + TAPS[1] + TABLE[0] + OPTIONS["shift"][0] + constants.BIAS
        return weight * abs(total) * SETTINGS.scale + SETTINGS.offset()
    return f

f = make()
"""


@pytest.mark.parametrize(
    "change",
    [
        "GAIN = 3.0",
        "TAPS[1] = 5.0",
        "TABLE[0] = 5.0",
        "OPTIONS['shift'][0] = 4.0",
        "constants.BIAS = 2.0",
        "Settings.scale = 2.0",
        "SETTINGS.scale = 2.0",
        "SETTINGS.level = 2.0",
        "Settings.offset = lambda self: 1",
        "helper.__defaults__ = (3,)",
        "helper.__kwdefaults__['sign'] = -1",
        "helper.__code__ = (lambda x, power, *, sign: x).__code__",
        "helper = np.sqrt",
        "abs = np.exp",
        "f.__closure__[0].cell_contents = 2.0",
        "del GAIN",
    ],
)
def test_a_snapshot_sees_each_change(change):
    constants = ModuleType("constants")
    constants.BIAS, namespace = 1.0, {"__name__": "mine", "constants": constants}
    exec(SOURCE, namespace)
    snapshot = CodeSnapshot(namespace["f"])
    exec("UNUSED = 1", namespace)
    assert snapshot.is_current()
    exec(change, namespace)
    assert not snapshot.is_current()


@dataclass
class Mixture:
    share: float = 0.25


MIXTURE = Mixture()


def mix(x, y, mixture=MIXTURE):
    return mixture.share * x + y


def relax(x, steps):
    for _ in range(steps):
        x *= 0.5
    return x.sum()


def extremes(x):
    return x.min(), (x > 0.5).sum()


def selected(x):
    return x[x > 0.5]


@pytest.fixture(params=["pyopencl", pytest.param("numba-cpu", marks=pytest.mark.slow)])
def library(request):
    return opened(request.param).name


@pytest.fixture
def plans(monkeypatch):
    made, plan = [], apply_arrays._plan
    monkeypatch.setattr(apply_arrays, "_plan", lambda *args: made.append(1) or plan(*args))
    return made


@pytest.mark.slow
@pytest.mark.parametrize(("function", "more"), [(relax, [3]), (extremes, [])])
def test_a_repeat_gives_what_planning_gives(library, plans, function, more):
    x = X.copy()
    planned = km.apply(function, x, *more, backend=library)
    km.apply(function, Y, *more, backend=library)
    repeated = km.apply(function, x, *more, backend=library)
    assert len(plans) == 1
    np.testing.assert_array_equal(x, X)
    for got, wanted in zip(repeated, planned, strict=True):
        assert (type(got), got.dtype, got.shape) == (type(wanted), wanted.dtype, wanted.shape)
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.slow
def test_nothing_stale_is_repeated(library, plans, monkeypatch):
    for x, y in (X, X), (X, Y), (Y, X):
        np.testing.assert_allclose(km.apply(mix, x, y=y, backend=library), mix(x, y))
    assert len(plans) == 2
    monkeypatch.setattr(MIXTURE, "share", 0.5)
    np.testing.assert_allclose(km.apply(mix, X, y=Y, backend=library), mix(X, Y))
    with pytest.warns(UserWarning, match="mostly NaN"):
        km.apply(mix, X * np.nan, y=Y, backend=library)
    assert len(plans) == 3


@pytest.mark.slow
def test_a_length_that_the_data_decides_is_never_reused():
    for x in X[0], Y[0]:
        np.testing.assert_array_equal(
            km.apply(selected, x, backend=opened("pyopencl").name), selected(x)
        )
