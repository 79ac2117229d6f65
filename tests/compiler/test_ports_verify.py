"""Ports pass the ordinary verifier, in each library that is present."""

from dataclasses import replace
from functools import cache

import pytest
from ported_functions import CASES
from porting_kit import needs_port, ported, verify

pytestmark = pytest.mark.slow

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


@pytest.mark.parametrize(
    ("name", "threads", "strip"), [("mean3x3", 64, 8), ("standardise", 512, 1), ("smooth", 128, 2)]
)
def test_it_is_right_in_other_configurations(backend, name, threads, strip):
    needs_port(backend)
    operation, ports = _ported(name)
    port, values = ports[backend.name], {"threads": threads, "strip": strip}
    if not port.space:
        pytest.skip(f"the port to {backend.name} has nothing to tune")
    assert all(values[setting] in port.space[setting] for setting in port.space)
    other = replace(port, configuration={setting: values[setting] for setting in port.space})
    assert verify(backend, operation, {backend.name: other}) == DECLINED.get(name, set())
