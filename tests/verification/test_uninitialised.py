"""A probe on which the reference reads uninitialised memory is skipped."""

import numpy as np
import pytest
from numpy import empty_like

import kernelmatch as km
from kernelmatch.plugins.chains.operation import compose_chain
from kernelmatch.verification.probes import probes_for


def with_ghost_rows(out, x):
    """With fewer than three rows there is no inside, and the ghost rows copy each other."""
    out[1:-1] = x[2:] - x[:-2]
    out[0], out[-1] = out[len(x) - 2], out[min(1, len(x) - 1)]
    return out


def by_module(x):
    return with_ghost_rows(np.empty(x.shape), x)


def by_name(x):
    return with_ghost_rows(empty_like(x), x)


def by_helper(x):
    return by_module(x)


def by_local_import(x):
    import numpy

    return with_ghost_rows(numpy.empty_like(x), x)


def behind_a_comparison(x):
    return (by_module(x) < -0.5).astype(float)


def as_integers(x):
    return with_ghost_rows(np.empty(x.shape, np.uint8), (100 * x).astype(np.uint8))


def on_recycled_memory(x):
    np.full(x.shape, 7.0)  # The next array of this size gets this memory, in every call.
    return by_module(x)


def uniform(shape, rng):
    return rng.random(shape)


def operation_of(reference, **options):
    return km.operation(inputs=uniform, name=reference.__name__, **options)(reference)


@pytest.mark.parametrize(
    "reference",
    [
        by_module,
        by_name,
        by_helper,
        by_local_import,
        behind_a_comparison,
        as_integers,
        on_recycled_memory,
    ],
)
def test_only_the_shapes_with_no_answer_are_skipped(reference):
    assert probes_for(operation_of(reference)).skipped == ["1x1", "1x263", "2x3"]


def test_memory_that_is_written_before_it_is_read_skips_nothing():
    def doubled(x):
        spare = np.empty((2, *x.shape))
        spare[0] = 2 * x
        return (spare + 1)[0]

    assert probes_for(operation_of(doubled)).skipped == []


def test_a_stage_of_a_chain_is_looked_into():
    def negated(x):
        return -x

    chain = compose_chain(operation_of(negated), operation_of(by_helper))
    assert probes_for(chain).skipped == ["1x1", "1x263", "2x3"]


def test_an_edge_case_is_skipped():
    def root(x):
        return np.sqrt(x, out=np.empty_like(x), where=x >= 0)

    cases = {"negative": lambda shape, rng: -rng.random(shape), "positive": uniform}
    probes = probes_for(operation_of(root, edge_cases=cases))
    assert probes.skipped == ["the edge case 'negative'"] and len(probes.edge_cases) == 1


def test_a_reference_that_never_has_an_answer_is_refused():
    def without_border(x):
        out = np.empty_like(x)
        out[1:] = x[1:]
        return out

    with pytest.raises(km.KernelmatchError, match="depends on uninitialised memory"):
        probes_for(operation_of(without_border))


@pytest.mark.slow
def test_a_plain_function_is_verified_on_its_other_probes():
    run = km.verify(
        by_helper, inputs=(uniform((40, 50), np.random.default_rng(0)),), backends="numpy"
    )
    assert {case.status for case in run.cases} == {"ok"}
    assert any("not probed at 1x1, 1x263, 2x3" in note for note in run.notes)
