"""The public names, the three records, and calling what was decorated."""

import keyword_plugin
import numpy as np
import pytest
from as_released import BACKENDS, words

import kernelmatch as km

NAMES = words(
    "Device FileInfo Inputs Kernel KernelmatchError Run apply dataset implementation load "
    "operation run verify"
)


def test_every_name_is_exported():
    assert set(km.__all__) >= set(NAMES)
    assert [name for name in NAMES if not hasattr(km, name)] == []
    assert isinstance(km.__version__, str)
    assert issubclass(km.KernelmatchError, Exception)


@pytest.mark.parametrize(
    ("record", "required", "defaults"),
    [
        (
            "Device",
            ["name", "is_gpu", "multiprocessors"],
            {"shared_memory": 0, "max_threads_per_block": 1, "context": None, "queue": None},
        ),
        ("Inputs", ["arrays"], {"parameters": {}, "notes": ()}),
        ("FileInfo", [], {"exposure": None, "dx": None, "dy": None}),
    ],
)
def test_a_record_keeps_its_fields_their_order_and_their_defaults(record, required, defaults):
    make = getattr(km, record)
    given = {name: (place,) for place, name in enumerate([*required, *defaults])}
    for made in (make(*given.values()), make(**given)):
        assert {name: getattr(made, name) for name in given} == given
    least = make(*(given[name] for name in required))
    assert {name: getattr(least, name) for name in defaults} == defaults


def test_decorated_functions_stay_callable():
    made = keyword_plugin.with_notes((2, 3), np.random.default_rng(0), level=4)
    assert isinstance(made, km.Inputs)
    assert made.notes == ("level 4",)
    x, y = made.arrays
    wanted = pytest.approx(x + 2 * y + 1)
    assert keyword_plugin.reference(x, y, weight=2, peak=1) == wanted
    out = np.empty_like(x)
    keyword_plugin.mix_in_numpy(km.Device("mine", False, 1))(out, x, y, weight=2, peak=1)
    assert out == wanted


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_implementation_may_name_each_backend(backend):
    declare = km.implementation(operation="log10", backend=backend, name="mine")
    assert declare(lambda device: device.name)(km.Device("card", True, 1)) == "card"


def test_a_bad_declaration_raises_the_public_error():
    with pytest.raises(km.KernelmatchError):
        km.implementation("log10", backend="no-such-backend")
    with pytest.raises(km.KernelmatchError):
        km.operation(inputs=keyword_plugin.pair, rtol=-1)
