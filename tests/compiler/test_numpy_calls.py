"""Each call that has a kernel gives NumPy's shape, dtype and values, at any size."""

import pytest
from numpy_calls import FAMILIES, arguments, source_of
from porting_kit import module_of, needs_gpu_port
from three_ways import Traced, assert_same

TRACED, SMALL, OTHER = arguments(8, 11), arguments(6, 7), arguments(38, 45)


def _check(calls, got, wanted):
    for call, own, right in zip(calls, got[0], wanted[0], strict=True):
        try:
            assert_same([[own]], [[right]], 1e-6 if "s" in call.replace("np.", "") else 1e-10)
        except AssertionError as error:
            pytest.fail(f"{call}: {error}")


@pytest.mark.parametrize("family", FAMILIES)
def test_the_trace_and_the_port_give_numpys_results(family):
    traced = Traced(module_of(source_of(FAMILIES[family])).calls, **TRACED)
    assert traced.host_steps == []
    _check(FAMILIES[family], traced.interpreted(**OTHER), traced.in_numpy(**OTHER))
    _check(FAMILIES[family], traced.port()(**SMALL), traced.in_numpy(**SMALL))


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_the_compiled_port_does_too(backend, family):
    needs_gpu_port(backend, unless=backend.name == "pyopencl" and family == "COMPLEX")
    traced = Traced(module_of(source_of(FAMILIES[family])).calls, **TRACED)
    _check(FAMILIES[family], traced.port(backend)(**OTHER), traced.in_numpy(**OTHER))
