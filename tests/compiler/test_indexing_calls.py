"""Gathers, scatters, scans and selections give NumPy's results, with no host step."""

import numpy as np
import pytest
from indexing_calls import FAMILIES, HELPERS
from numpy_calls import arguments, source_of
from porting_kit import module_of, needs_gpu_port, needs_port
from three_ways import Traced, assert_same

import kernelmatch as km

TRACED, SMALL, LARGE = arguments(8, 11), arguments(7, 9), arguments(140, 150)


def traced_family(family):
    return Traced(module_of(HELPERS + source_of(FAMILIES[family])).calls, **TRACED)


def _check(family, got, wanted):
    for call, own, right in zip(FAMILIES[family], got[0], wanted[0], strict=True):
        try:
            assert_same([[own]], [[right]])
        except AssertionError as error:
            pytest.fail(f"{call}: {error}")


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_the_trace_and_the_port_give_numpys_results(family):
    traced = traced_family(family)
    assert traced.host_steps == []
    _check(family, traced.interpreted(**SMALL), traced.in_numpy(**SMALL))
    _check(family, traced.port()(**SMALL), traced.in_numpy(**SMALL))


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_the_compiled_port_does_too(backend, family):
    needs_gpu_port(backend, unless=backend.name == "pyopencl" and family == "HISTOGRAMS")
    traced = traced_family(family)
    _check(family, traced.port(backend)(**LARGE), traced.in_numpy(**LARGE))


def read_and_write(table, reads, writes):
    table[writes] = 1
    return table[reads]


@pytest.mark.parametrize("name", ["reads", "writes"])
@pytest.mark.parametrize("stray", [40, -41, 2**40])
def test_an_index_out_of_range_raises_and_the_next_call_works(backend, name, stray):
    needs_port(backend)
    positions = np.arange(-40, 40)
    traced = Traced(read_and_write, np.zeros(40), positions, positions[::7])
    run, like = traced.port(backend), traced.in_numpy()
    with pytest.raises(km.KernelmatchError, match=r"IndexError: .* bounds, test_\w+.py line \d+"):
        run(like, **{name: np.append(traced.arguments[name][1:], stray)})
    assert_same(run(), like)


def test_a_table_that_is_not_sorted_is_declined():
    traced = Traced(lambda x, table: np.interp(x, table, table), np.ones(50), np.arange(40.0))
    with pytest.raises(km.Unsupported, match="sorted"):
        traced.port()(table=np.sin(np.arange(40.0)))
