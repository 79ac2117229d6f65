"""Analysis finds a function's sizes, updates and parameters from its examples, with no worker."""

import pickle
import random
from functools import cache

import numpy as np
import pytest
import sample_functions

import kernelmatch as km
from kernelmatch.backends import open_backend
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.functions import analysis
from kernelmatch.functions.analysis import analyse_function
from kernelmatch.functions.arguments import bind_examples
from kernelmatch.functions.definitions import StoredFunction, load_stored_definitions
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.probes import probes_for
from kernelmatch.verification.problem import solve
from kernelmatch.verification.verifier import Verifier, verify_probes
from kernelmatch.workloads.problem_store import save_mapped

X = np.random.default_rng(0).random((20, 30))
ORIGINAL_EXAMPLES = {
    function: [np.copy(value) for value in examples]
    for function, examples in sample_functions.EXAMPLES.items()
}


def analysed_on(function, examples):
    arguments = bind_examples(function.__name__, function, examples, {}, {})
    return analyse_function(function.__name__, function, arguments)


@cache
def analysed(function):
    return analysed_on(function, sample_functions.EXAMPLES[function])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "size", "updates", "parameters", "lengths"),
    [
        (sample_functions.with_helper, (40, 40), (), ["offset"], ()),
        (sample_functions.diffuse, (300,), ("now", "spare"), ["steps"], ()),
        (sample_functions.scaled_product, (30, 40, 50), ("c",), ["alpha"], ()),
        (sample_functions.factor, (48,), (), [], ()),
        (sample_functions.spectrum, (100,), (), [], ("n",)),
        (sample_functions.rings, (30, 50), (), ["pitch"], ("rows", "columns")),
        (sample_functions.padded, (32, 50), ("inner",), [], ()),
        (sample_functions.layered, (24, 24, 20), ("inner",), [], ()),
        (sample_functions.binned, (6000,), (), [], ()),
        (sample_functions.relax, (40,), ("rod",), [], ()),
        (sample_functions.rewrites, (50,), ("scratch",), [], ()),
    ],
)
def test_sizes_updates_and_parameters_are_found(function, size, updates, parameters, lengths):
    info, _ = analysed(function)
    operation = info.operation(function)
    assert (info.dims.example_size, operation.updates, info.length_names) == (
        size,
        updates,
        lengths,
    )
    assert list(operation.defaults) == parameters
    assert info.has_probes
    probes = probes_for(operation)
    assert len(probes.awkward_shapes) >= 3
    assert (probes.refill is not None) == bool(operation.input_names)
    assert all(
        map(np.array_equal, ORIGINAL_EXAMPLES[function], sample_functions.EXAMPLES[function])
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "function", [sample_functions.sparse_rows, sample_functions.one_shape, sample_functions.settle]
)
def test_where_nothing_else_is_accepted_the_examples_serve_with_a_note(function):
    info, notes = analysed(function)
    assert not info.has_probes and not info.is_resizable
    assert "only the data that is timed is verified" in notes[-1]
    assert ("a cached result would pass" in notes[-1]) == (function is sample_functions.settle)


def loaded_as_in_a_worker(function, folder):
    """Return the function's operation, its examples and its NumPy kernel, after a save and load."""
    plain = PlainFunction(function.__name__, pickled=pickle.dumps(function))
    save_mapped(StoredFunction(plain, analysed(function)[0], {}, None), folder)
    operation, examples, in_numpy, *_ = load_stored_definitions(str(folder / "plugin.py"))
    return operation, examples, CompiledKernel(in_numpy(open_backend("numpy").device), True)


@pytest.mark.slow
@pytest.mark.parametrize("function", sample_functions.EXAMPLES)
def test_the_function_itself_passes_the_verifier_on_its_examples(function, tmp_path):
    operation, examples, kernel = loaded_as_in_a_worker(function, tmp_path)
    inputs = examples(analysed(function)[0].dims.example_size, None)
    problem, backend = solve(operation, "the examples", inputs), open_backend("numpy")
    Verifier(backend, kernel).check(GuardedBuffers(backend, problem))


def test_a_function_of_three_lengths_that_updates_an_input_passes_its_probes(tmp_path):
    operation, _, kernel = loaded_as_in_a_worker(sample_functions.scaled_product, tmp_path)
    assert verify_probes(open_backend("numpy"), operation, kernel).awkward_shapes


@pytest.mark.parametrize("name", ["spectrum", "sparse_rows", "factor", "rings"])
def test_apply_gives_what_the_function_does(name):
    function = getattr(sample_functions, name)
    examples = sample_functions.EXAMPLES[function]
    np.testing.assert_allclose(km.apply(function, *examples), function(*examples))


def test_indices_keep_their_values_when_the_rest_get_others():
    info, _ = analysed(sample_functions.sparse_rows)
    other = info.operation(sample_functions.sparse_rows).inputs(
        info.dims.example_size, np.random.default_rng(1)
    )
    same = map(
        np.array_equal, other.arrays, sample_functions.EXAMPLES[sample_functions.sparse_rows]
    )
    assert list(same) == [True, True, False, False]


def test_a_default_that_equals_a_length_stays_a_parameter():
    def counts(x, bins=30):
        return np.histogram(x, bins)[0]

    assert analysed_on(counts, [X])[0].length_names == ()


def test_named_values_fill_any_place_and_may_outgrow_a_default():
    def mix(weight, x, power=2, *, mode="a"):
        return weight * x**power

    values = bind_examples("mix", mix, [X], {"weight": "3", "power": "2.5"}, {}).values
    assert {**values, "x": None} == {"weight": 3, "x": None, "power": 2.5}


@pytest.mark.parametrize(
    ("function", "examples", "message"),
    [
        (lambda x: x + random.SystemRandom().random(), [X], "is not deterministic"),
        (lambda x: None, [X], "returns nothing and changes none"),
        (lambda x: "text", [X], "returns a str"),
        (lambda x: x[x > 2], [X], "has an empty result"),
        (lambda x: x, [X, X], r"takes 1 example \(x\), but got 2"),
        (lambda x, k: x * k, [X], "has no value for k; .* --param k=1"),
        (lambda x: x[99], [X], r"IndexError.*test_function_analysis.py, line \d+"),
        (lambda x, n: x[:n], [], "with a random float32 image for x, n.*--param"),
    ],
)
def test_what_cannot_be_verified_is_refused_with_the_cause(function, examples, message):
    with pytest.raises(km.KernelmatchError, match=message):
        analysed_on(function, examples)


def test_offsets_into_a_whole_array_are_not_cropped():
    def picked(x, offsets):
        return np.take(x, offsets, mode="wrap")

    arguments = bind_examples("picked", picked, (X, np.arange(0, X.size, 7)), {}, {})
    assert not analyse_function("picked", picked, arguments)[0].is_resizable


def test_trying_cheap_probes_measures_only_one_tolerance(monkeypatch):
    calls = []

    @km.operation(inputs=lambda shape, rng: rng.random(shape), tolerance="measured")
    def root(x):
        calls.append(x.shape)
        return np.sqrt(x)

    def calls_on_one_element(calls_per_tolerance):
        monkeypatch.setattr(analysis, "_CALLS_PER_TOLERANCE", calls_per_tolerance)
        calls.clear()
        assert analysis.error_making_probes(root) is None
        return calls.count((1, 1))

    assert 0 < calls_on_one_element(1) < 10 < calls_on_one_element(np.inf)
