"""Declaring the configurations of an implementation with `tune=`."""

import numpy as np
import pytest

import kernelmatch as km


def builder(device, group, rows):
    return device, group, rows


def declared(tune):
    return km.implementation("log10", backend="numpy", tune=tune)(builder)


def test_the_first_values_are_the_default():
    made = declared({"group": [(32, 8), (64, 4)], "rows": np.array([2, 1])})
    assert made("device") == ("device", (32, 8), 2)
    assert type(made.configuration["rows"]) is int


@pytest.mark.parametrize(
    ("tune", "message"),
    [
        ([1, 2], "a list of values for each name"),
        ({"group": 64, "rows": [1]}, "give a list with the default first"),
        ({"group": {64, 32}, "rows": [1]}, "give a list with the default first"),
        ({"group": "64", "rows": [1]}, "give a list with the default first"),
        ({"group": [], "rows": [1]}, "no values"),
        ({"group": [64, 64], "rows": [1]}, "64 twice"),
        ({"group": [len], "rows": [1]}, "a run file cannot hold"),
        ({"group size": [1]}, "argument names"),
        ({"group": [1]}, r"function of \(device, group\).*rows"),
        ({"group": [1], "rows": [1], "wide": [1]}, "unexpected keyword argument 'wide'"),
    ],
)
def test_a_bad_space_is_explained(tune, message):
    with pytest.raises(km.KernelmatchError, match=message):
        declared(tune)
