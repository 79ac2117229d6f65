"""Ports pass the ordinary verifier, in each library that is present."""

from functools import cache

import pytest
from ported_functions import CASES
from porting_kit import needs_port, ported, verify

# `smooth` branches on its size, and the branch that was not traced is refused.
DECLINED = {"smooth": {(1,)}}


@cache
def _ported(name):
    function, inputs, options = CASES[name]
    return ported(function, inputs, **options)


@pytest.mark.parametrize("name", CASES)
def test_it_is_right_on_every_probe(backend, name):
    needs_port(backend)
    assert verify(backend, *_ported(name)) == DECLINED.get(name, set())
