"""The verifier names a mistake, a weak test or an error of rounding, and says what to do."""

import re

import numpy as np
import pytest
from verifying import verify_on_numpy

import kernelmatch as km
from kernelmatch.backends import open_backend
from kernelmatch.core.tracebacks import describe_error
from kernelmatch.verification.probes import probes_for
from kernelmatch.verification.verifier import Verifier, WrongResultError


def image(shape, rng):
    return rng.random(shape, np.float32)


def declared(reference, inputs=image, **options):
    return km.operation(inputs=inputs, name="f", **options)(reference)


def test_precision_is_not_blamed_for_a_dropped_element():
    total = declared(lambda x: np.float32(x.sum(dtype=float)), rtol=1e-5)
    with pytest.raises(WrongResultError, match=r"^one wrong element") as caught:
        verify_on_numpy(total, lambda out, x: np.copyto(out, x.ravel()[:-1].sum()))
    assert "rounding" not in str(caught.value)


@pytest.mark.parametrize("offset", [0, 0.5], ids=["relative", "near zero"])
def test_the_tolerance_that_is_named_for_rounding_does_pass(offset):
    def reference(x):
        return (np.exp(x.astype(float)) / 3 - offset).astype("f4")

    def kernel(out, x):
        out[...] = np.exp(x) / 3 * np.float32(1 + 1e-6) - np.float32(offset)

    with pytest.raises(WrongResultError, match=r"^precision below") as caught:
        verify_on_numpy(declared(reference), kernel)
    named = {k: float(v) for k, v in re.findall(r"([ra]tol)=([\de.-]+)", str(caught.value))}
    assert ("atol" in named) == bool(offset) and named["rtol"] < 1e-4
    verify_on_numpy(declared(reference, **named), kernel)


@pytest.mark.parametrize("filled", [0, 1])
def test_a_forgotten_output_is_not_blamed_on_handing_back_the_other(filled):
    with pytest.raises(WrongResultError, match=f"^output left unwritten.*out{1 - filled}"):
        verify_on_numpy(
            declared(lambda x: (-x, -x)), lambda out, x: np.negative(x, out=out[filled])
        )


def test_a_kernel_with_no_out_is_told_of_returns():
    with pytest.raises(km.KernelmatchError, match=r"function of \(out, x\).*returns=True"):
        verify_on_numpy(declared(lambda x: 2 * x), lambda x: 2 * x)
    with pytest.raises(km.KernelmatchError, match="With returns=True, it gets no out"):
        verify_on_numpy(declared(lambda x: 2 * x), lambda out, x: 2 * x, returns=True)


def test_a_reference_that_writes_to_an_input_is_told_of_updates():
    def reference(y, x):
        y += x

    with pytest.raises(km.KernelmatchError, match=r"writes to its input y.*updates=\('y',\)"):
        probes_for(declared(reference, lambda shape, rng: (image(shape, rng), image(shape, rng))))
    with pytest.raises(km.KernelmatchError, match=r"returned NoneType.*updates="):
        probes_for(declared(lambda x: None))


def test_a_scalar_among_the_inputs_is_named():
    def with_scalar(shape, rng):
        return image(shape, rng), np.float32(2)

    with pytest.raises(km.KernelmatchError, match=r"NumPy scalar .* is a parameter"):
        probes_for(declared(lambda x, gain=2.0: gain * x, with_scalar))
    as_input = declared(lambda x, gain: gain * x, with_scalar)
    verify_on_numpy(as_input, lambda out, x, gain: np.multiply(x, gain, out=out))
    with pytest.raises(TypeError) as caught:
        verify_on_numpy(as_input, lambda out, x, gain: np.multiply(x, round(gain), out=out))
    assert (
        "gain arrives as an array with no axes; a NumPy scalar" in describe_error(caught.value)[0]
    )


def test_a_lazy_view_is_refused():
    rows = declared(lambda x: np.repeat(x.sum(axis=0, keepdims=True), len(x), axis=0))
    with pytest.raises(WrongResultError, match="returned a lazy view"):
        verify_on_numpy(rows, lambda x: np.broadcast_to(x.sum(axis=0), x.shape), returns=True)
    verify_on_numpy(declared(lambda x: 2 * x.T), lambda x: 2 * x.T, returns=True)
    with pytest.raises(WrongResultError, match="returned a view of an input"):
        verify_on_numpy(declared(lambda x: x.T), lambda x: x.T, returns=True)


def test_a_tuple_of_numbers_may_still_be_filled_as_one_array():
    def kernel(out, x):
        out[:] = x.max(), x.argmax()

    verify_on_numpy(declared(lambda x: (x.max(), x.argmax())), kernel)
    with pytest.raises(WrongResultError, match="in out1"):
        verify_on_numpy(declared(lambda x: (x.max(), x.argmin())), kernel)


def test_trouble_with_a_guessed_value_is_only_a_note():
    def kernel(out, x, power):
        assert power == 2.0
        np.square(x, out=out)

    probes = probes_for(declared(lambda x, power=2.0: x**power))
    notes = Verifier(open_backend("numpy"), kernel).verify_parameters(probes)
    assert notes == ["fails on a 61x67 probe with power=1.5 (AssertionError)"]


def test_a_kernel_that_supports_no_probe_is_not_taken_on_trust():
    def kernel(out, x):
        raise km.Unsupported("only for 4096x4096")

    with pytest.raises(km.Unsupported, match=r"only for 4096x4096; .*cannot be verified"):
        verify_on_numpy(declared(lambda x: 2 * x), kernel)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"inputs": image, "updates": "z"}, "no input to update named 'z'"),
        ({"inputs": image, "axes": ("m",)}, "does not fit reference_size"),
        ({"inputs": image, "tolerance": "measured", "rtol": 1}, "or else rtol"),
        ({"inputs": image, "reference_size": (3, 0)}, "is not a size"),
        ({}, "give inputs="),
    ],
)
def test_a_bad_declaration_is_named(arguments, words):
    with pytest.raises(km.KernelmatchError, match=words):
        km.operation(name="f", **arguments)(lambda x: x)


def test_a_library_s_generated_code_is_not_the_user_s_line():
    launch = compile("1 / 0", "<generated: 'pyopencl invoker'>", "eval")
    with pytest.raises(ZeroDivisionError) as caught:
        eval(launch, {})
    assert "(test_verifier_messages.py, line" in describe_error(caught.value)[0]
