"""What cannot be traced is named with its line, and a port declines what it was not traced for."""

import itertools
import re

import numpy as np
import pytest
from porting_kit import BENCHMARKS, PORTED, arguments_of, call, module_of, ports_of

import kernelmatch as km
from kernelmatch.backends import open_backend
from kernelmatch.compiler import UnportableError, write_ports

X = np.ones((40, 50), np.float32)
TABLE = np.arange(50.0)
SETTINGS = {"clock": np.zeros(1)}


def _from_a_list(x, steps=50, functions=(np.sin, np.cos)):
    for step in range(steps):
        x = functions[step % 2](x)
    return x


def _gaining_axes(x, steps=38):
    for _ in range(steps):
        x = x[None] + 1
    return x


def _flattening_its_argument(x):
    x.shape = -1
    return x + 1


def _keeping_what_it_changes(x, steps=50):
    frames = []
    for _ in range(steps):
        x += 1
        frames.append(x)
    return np.array(frames)


def _writing_to_a_global(x):
    TABLE[:] = x[0]
    return x + 1


def _counting_in_a_global_array(x, steps=50):
    for _ in range(steps):
        SETTINGS["clock"] += 1
        x = x + SETTINGS["clock"]
    return x


def _sharing_an_iterator(x, steps=50):
    gains = iter(range(1000))
    for _ in range(steps):
        for gain in itertools.islice(gains, 2):
            x = x + gain
    return x


def _reusing_a_zip(x):
    pairs = zip(x[1:], x[:-1], strict=True)
    for _ in range(2):
        for later, earlier in pairs:
            x = x + later - earlier
    return x


def _changing_a_stored_record(x, steps=50):
    records = []
    for _ in range(steps):
        record = {"value": x.max()}
        records.append(record)
        record["value"] = x.min()
    return np.array([record["value"] for record in records])


def _noisy(x):
    return x + np.random.default_rng(0).spawn(1)[0].random(x.shape)


@pytest.mark.parametrize(
    ("function", "line", "what", "rewrite"),
    [
        (lambda x: np.spacing(x), 0, "np.spacing", "nothing else is left for a kernel"),
        (lambda x: x.byteswap(), 0, "ndarray.byteswap", "nothing else is left for a kernel"),
        (
            lambda x: np.stack([*x]),
            0,
            "a loop or a Python number that follows a length over 32",
            "",
        ),
        (lambda x: [r for r in x[:3] if r.any()], 0, "a test of computed values", "np.where"),
        (_from_a_list, 2, "Python code that needs a number which changes", "index an array"),
        (_flattening_its_argument, 0, "assigning to an argument's shape", "reshape"),
        (_gaining_axes, 2, "a variable that changes its type, dtype or shape", "from the start"),
        (_keeping_what_it_changes, 5, "reading an array after a write to another", "a copy"),
        (_writing_to_a_global, 1, "writing to an array from outside", "write to a copy"),
        (_counting_in_a_global_array, 2, "writing to an array from outside", "write to a copy"),
        (_sharing_an_iterator, 2, "taking from an iterator in a loop", "index an array"),
        (_reusing_a_zip, 3, "a second loop over one zip", "in the for statement"),
        (_changing_a_stored_record, 2, "a list whose length depends on a loop", "np.array"),
        (lambda x: np.vectorize(sum, signature="(n)->()")(x), 0, "np.vectorize with", "a loop"),
        (_noisy, 1, "Generator.spawn", ""),
    ],
)
def test_the_reason_names_the_line_and_a_rewrite(function, line, what, rewrite):
    with pytest.raises(UnportableError) as caught:
        write_ports(function, arguments_of(function, X), "mine")
    line += function.__code__.co_firstlineno
    pattern = rf"{what}.*, test_ports_refuse\.py line {line}, has no port.*{rewrite}"
    assert re.match(pattern, str(caught.value))


def test_a_handler_of_the_users_does_not_hide_a_refusal():
    def forgiving(x):
        try:
            return x + np.vectorize(abs, cache=True)(x)
        except Exception:
            return x + 1

    with pytest.raises(UnportableError, match=f"line {forgiving.__code__.co_firstlineno + 2},"):
        write_ports(forgiving, {"x": X}, "mine")


def test_a_dtype_without_kernels_is_refused_for_each_library():
    ports = write_ports(lambda x: np.sqrt(x), {"x": X.astype(np.uint8)}, "mine")
    assert (ports.text, [*ports.refused]) == ("", [*PORTED])
    assert ports.refused["cupy"].startswith("the dtype float16, test_ports_refuse.py line")


def test_more_results_than_numba_can_return_take_two_kernels():
    ports = write_ports(lambda x: tuple(x + n for n in range(31)), {"x": X}, "mine")
    assert not ports.refused
    assert ports.text.count("parallel=True") == 2


def _shifted(x, counts, lag=1, gain=2, mode="add"):
    scaled = counts * gain if gain > 0 else counts
    return x[lag:] + x[:-lag] + x[2, 0] if mode == "add" else x, scaled


@pytest.mark.parametrize(
    ("change", "need"),
    [
        ({"x": X.astype(float)}, "x to be a 2-D array of float32"),
        ({"x": X[0]}, "x to be a 2-D array of float32"),
        ({"x": X[:2]}, "height >= 3"),
        ({"lag": -2}, "lag >= "),
        ({"mode": "copy"}, "mode=add"),
        ({"gain": -1}, "gain > 0"),
        ({"gain": 2.5}, "gain to be of type int"),
        ({"gain": 300}, "0 <= gain <= 255"),
    ],
)
def test_a_broken_assumption_is_unsupported(change, need):
    arguments = arguments_of(_shifted, X, X.astype(np.uint8))
    check = module_of(write_ports(_shifted, arguments, "mine").text).mine_numbers
    check(out := _shifted(**arguments), **arguments)
    with pytest.raises(km.Unsupported, match=need):
        check(out, **arguments | change)


def test_lengths_must_still_match_and_an_int_may_stand_for_a_float():
    def blend(a, b, share=0.5):
        return a * share + b

    check = module_of(write_ports(blend, arguments_of(blend, X, X), "mine").text).mine_numbers
    assert check(X, X, X, share=1) == (40, 50, 1)
    with pytest.raises(km.Unsupported, match=r"b to have shape \(height, width\)"):
        check(X, X, X[:1], share=0.5)


def test_slices_are_right_or_declined_at_every_short_length():
    def sliced(size, x):
        y = x.copy()
        y[2:-2] = x[4:] - x[:-4]
        y[-2:] += x[:2]
        y[1:][::-1][1:-1] *= x[3:]
        return y, x[1::3]

    backend, declined = open_backend("numba-cpu"), []
    kernel = ports_of(sliced, X[0], X[0])[backend.name](backend.device)
    for length in range(1, 12):
        x = np.arange(length, dtype=np.float32) ** 2
        try:
            np.testing.assert_equal(*call(backend, kernel, sliced, x, x))
        except km.Unsupported:
            declined.append(length)
    assert declined == [1]


def test_the_text_has_the_users_names_and_nothing_of_the_tracer():
    function = BENCHMARKS.haversine
    text = write_ports(function, arguments_of(function, *itertools.repeat(X, 4)), "mine").text
    assert "float phi1 = lat1 * 0.017453292f;" in text
    assert "np.float32(2 * radius)" in text
    assert "6371" not in text
    assert "kernelmatch" not in text


def test_too_many_time_steps_are_blamed_on_the_users_file():
    def relax(a):
        for _ in [None] * 800:
            a[1:-1] = (a[:-2] + a[2:]) / 2

    with pytest.raises(UnportableError, match=r"so many steps, test_ports_refuse\.py line"):
        write_ports(relax, {"a": np.ones(100)}, "relax")
