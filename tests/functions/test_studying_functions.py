"""What is found out about a function from its examples, without any worker."""

import kinds_of_code as code
import numpy as np
import pytest

from kernelmatch import KernelmatchError
from kernelmatch.backends import open_backend
from kernelmatch.functions.analysis import analyse_function
from kernelmatch.functions.arguments import bind_examples
from kernelmatch.functions.definitions import unported_implementations
from kernelmatch.functions.excerpt import excerpt_for
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.probes import probes_for
from kernelmatch.verification.problem import solve
from kernelmatch.verification.verifier import Verifier

X = np.random.default_rng(0).random((20, 30))


def studied(function, examples=None, **settings):
    examples = code.EXAMPLES[function] if examples is None else examples
    arguments = bind_examples(function.__name__, function, examples, settings, {})
    return analyse_function(function.__name__, function, arguments)


@pytest.mark.parametrize(
    ("function", "size", "updates", "parameters", "lengths"),
    [
        (code.with_helper, (40, 40), (), ["offset"], ()),
        (code.diffuse, (300,), ("now", "spare"), ["steps"], ()),
        (code.scaled_product, (30, 40, 50), ("c",), ["alpha"], ()),
        (code.factor, (48,), (), [], ()),
        (code.spectrum, (100,), (), [], ("n",)),
        (code.rings, (30, 50), (), ["pitch"], ("rows", "columns")),
        (code.padded, (32, 50), ("inner",), [], ()),
        (code.layered, (24, 24, 20), ("inner",), [], ()),
        (code.binned, (6000,), (), [], ()),
        (code.relax, (40,), ("rod",), [], ()),
        (code.rewrites, (50,), ("scratch",), [], ()),
    ],
)
def test_sizes_updates_and_parameters_are_found(function, size, updates, parameters, lengths):
    before = [np.copy(each) for each in code.EXAMPLES[function]]
    study, _ = studied(function)
    operation = study.operation(function)
    assert (study.dims.example_size, operation.updates, study.length_names) == (
        size,
        updates,
        lengths,
    )
    assert list(operation.defaults) == parameters
    assert study.has_probes
    probes = probes_for(operation)
    assert len(probes.awkward_shapes) >= 3
    assert (probes.refill is not None) == bool(operation.input_names)
    assert all(map(np.array_equal, before, code.EXAMPLES[function]))


@pytest.mark.parametrize("function", [code.sparse_rows, code.one_shape, code.settle])
def test_where_nothing_else_is_accepted_the_examples_serve_with_a_note(function):
    study, notes = studied(function)
    assert not study.has_probes and not study.is_resizable
    assert "only the data that is timed is verified" in notes[-1]
    assert ("a cached result would pass" in notes[-1]) == (function is code.settle)


@pytest.mark.parametrize("function", code.EXAMPLES)
def test_the_function_itself_passes_the_verifier_on_its_examples(function):
    study, _ = studied(function)
    operation, (examples,) = study.operation(function), study.datasets()
    plain, *_ = unported_implementations(study, function, {}, None)
    problem = solve(operation, "the examples", examples(study.dims.example_size, None))
    backend = open_backend(plain.backend)
    Verifier(backend, CompiledKernel(plain(backend.device), True)).check(
        GuardedBuffers(backend, problem)
    )


def test_indices_keep_their_values_when_the_rest_get_others():
    study, _ = studied(code.sparse_rows)
    other = study.operation(code.sparse_rows).inputs(
        study.dims.example_size, np.random.default_rng(1)
    )
    same = map(np.array_equal, other.arrays, code.EXAMPLES[code.sparse_rows])
    assert list(same) == [True, True, False, False]


def test_a_default_that_equals_a_length_stays_a_parameter():
    def counts(x, bins=30):
        return np.histogram(x, bins)[0]

    assert studied(counts, [X])[0].length_names == ()


def test_named_values_fill_any_place_and_may_outgrow_a_default():
    def mix(weight, x, power=2, *, mode="a"):
        return weight * x**power

    values = bind_examples("mix", mix, [X], {"weight": "3", "power": "2.5"}, {}).values
    assert {**values, "x": None} == {"weight": 3, "x": None, "power": 2.5}


@pytest.mark.parametrize(
    ("function", "examples", "message"),
    [
        (lambda x: x + np.random.default_rng().random(), [X], "is not deterministic"),
        (lambda x: None, [X], "returns nothing and changes none"),
        (lambda x: "text", [X], "returns a str"),
        (lambda x: x[x > 2], [X], "has an empty result"),
        (lambda x: x, [X, X], r"takes 1 example \(x\), but got 2"),
        (lambda x, k: x * k, [X], "has no value for k; .* --param k=1"),
        (lambda x: x[99], [X], r"IndexError.*test_studying_functions.py, line \d+"),
        (lambda x, n: x[:n], [], "with a random float32 image for x, n.*--param"),
    ],
)
def test_what_cannot_be_verified_is_refused_with_the_cause(function, examples, message):
    with pytest.raises(KernelmatchError, match=message):
        studied(function, examples)


def test_an_excerpt_has_what_the_function_needs_and_no_more(tmp_path):
    (file := tmp_path / "script.py").write_text(
        "import os\nimport numpy as np\nfrom math import pi\n\n"
        "# Per band.\nGAINS = {}\nGAINS['red'] = pi\nimage = np.load('large.npy')\n\n"
        "def gain(band):\n    return GAINS[band]\n\n"
        "def unused():\n    return os.getcwd()\n\n"
        "def scale(image):\n    return np.abs(image) * gain('red')\n\n"
        "if __name__ == '__main__':\n    GAINS = None\nprint(scale(image))\n"
    )
    excerpt = excerpt_for(file, "scale")
    assert excerpt.imports == ["import numpy as np", "from math import pi"]
    assert excerpt.names == {"np", "pi", "GAINS", "gain", "scale"}
    assert excerpt.body.startswith("# Per band.\nGAINS = {}\nGAINS['red'] = pi\n\n\ndef gain")
