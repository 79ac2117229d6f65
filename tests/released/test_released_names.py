"""The public names, and the attributes of the three types that plug-ins use."""

import keyword_plugin
import pytest
from as_released import BACKENDS, words

import kernelmatch as km

NAMES = words(
    "Device FileInfo Inputs Kernel KernelmatchError Run Unsupported apply chain dataset "
    "implementation load operation run tune verify"
)


def test_every_name_is_exported():
    assert set(km.__all__) >= set(NAMES)
    assert [name for name in NAMES if not hasattr(km, name)] == []
    assert issubclass(km.KernelmatchError, Exception)


@pytest.mark.parametrize(
    ("type_name", "names"),
    [
        ("Device", "name is_gpu multiprocessors shared_memory max_threads_per_block context queue"),
        ("FileInfo", "exposure dx dy filter frame_type"),
        ("Inputs", "arrays parameters notes"),
    ],
)
def test_a_type_keeps_its_attributes(type_name, names):
    given = {name: object() for name in words(names)}
    instance = getattr(km, type_name)(**given)
    assert {name: getattr(instance, name) for name in given} == given


def test_inputs_takes_arrays_then_optional_parameters_and_notes():
    inputs = km.Inputs((), {"dx": 30}, ("a note",))
    assert (inputs.arrays, inputs.parameters, inputs.notes) == ((), {"dx": 30}, ("a note",))
    assert km.Inputs(()) == km.Inputs((), {}, ())


@pytest.mark.parametrize("backend", [*BACKENDS, "torch", "jax"])
def test_an_implementation_may_name_each_backend(backend):
    assert callable(km.implementation(operation="log10", backend=backend, name="mine"))


def test_a_bad_declaration_raises_the_public_error():
    with pytest.raises(km.KernelmatchError):
        km.implementation("log10", backend="no-such-backend")
    with pytest.raises(km.KernelmatchError):
        km.operation(inputs=keyword_plugin.pair, rtol=-1)
