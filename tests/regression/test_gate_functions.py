"""Each side of a plain function has its own defaults, and nothing passes that was not compared.

A gate takes seconds to start, so each one here holds several functions.
"""

import json

import numpy as np
import pytest
from real_command import kernelmatch
from timed_plugins import FUNCTION_CLOCK, NO_SLOWDOWN_FAILS, write

pytestmark = pytest.mark.slow

NUMPY_ONLY = "--backend=numpy --implementation=plain"
WITH_PORTS = f"{NUMPY_ONLY} --backend=numba-cpu --implementation=ported"
CONSTANT_CLOCK = "HostSampler.__call__ = lambda sampler: (sampler._action(), 0.5)[1]\n"
UNPORTABLE = "x * len({x[0, 0]})"  # A set of computed numbers has no port.


def gate(folder, old, new, words):
    """Return the finished process, and the cases of its JSON output."""
    write(folder, {"old.py": FUNCTION_CLOCK + old, "new.py": FUNCTION_CLOCK + new})
    np.save(folder / "x.npy", np.random.default_rng(0).random((32, 48), np.float32) + 1)
    common = "--base=old.py --input x.npy --scope=kernel --json=gate.json"
    done = kernelmatch("gate", *f"{words} {common}".split(), cwd=folder)
    assert (folder / "gate.json").exists(), done.stderr
    return done, json.loads((folder / "gate.json").read_text())["cases"]


def function(name, parameters, seconds, result="2 * x"):
    return f"def {name}(x, {parameters}):\n    return costing({seconds}, {result})\n"


def times_of(operation, cases):
    rows = (row for row in cases if row["operation"] == operation)
    return [(row["old_s"], round(row["new_s"], 6)) for row in rows]


@pytest.fixture(scope="module")
def changed_defaults(tmp_path_factory):
    folder = tmp_path_factory.mktemp("changed_defaults")
    old = [
        function("reworked", "n=1, gone=2, how='a'", "n * gone * len(how)"),
        function("scaled", "n=1", "n", "n * x"),
        function("overridden", "n=1, given=1, varied=1", "n * given * varied"),
    ]
    new = [
        function("reworked", "n=3, how='abc', added=5", "n * len(how) * added"),
        function("scaled", "n=3", "n", "n * x"),
        function("overridden", "n=3, given=2, varied=2", "n * given * varied"),
    ]
    # Only one slowdown counts, since confirming each takes four more workers.
    thresholds = "[tool.kernelmatch]\nthreshold = 100000\noperations.scaled.threshold = 5"
    write(folder, {"pyproject.toml": thresholds})
    names = "new.py:reworked new.py:scaled new.py:overridden"
    options = f"--param given=5 --vary varied=7,11 {NUMPY_ONLY}"
    return gate(folder, "".join(old), "".join(new), f"{names} {options}")


@pytest.mark.parametrize(
    ("operation", "times"),
    [
        pytest.param("reworked", [(2, 45)], id="changed, dropped, added and not a number"),
        pytest.param("scaled", [(1, 3)], id="the default changes the result"),
        pytest.param("overridden", [(35, 105), (55, 165)], id="the user's values go to both"),
    ],
)
def test_each_side_keeps_its_own_defaults(changed_defaults, operation, times):
    done, cases = changed_defaults
    assert times_of(operation, cases) == times
    assert f"{operation}: each side ran with its own defaults" in done.stdout


def test_a_slower_default_fails_the_gate(changed_defaults):
    done, cases = changed_defaults
    assert done.returncode == 1
    assert [row["operation"] for row in cases if row["verdict"] == "slower"] == ["scaled"]


def test_each_side_keeps_its_own_default_where_two_stages_shared_a_parameter(tmp_path):
    first_stage = "def g(x, n=1):\n    return x + n\n"
    old = first_stage + function("f", "n=1, given=1", "n * given")
    new = first_stage + function("f", "n=3, given=2", "n * given")
    words = f"log10+new.py:g+new.py:f --param given=5 {NUMPY_ONLY} {NO_SLOWDOWN_FAILS}"
    done, cases = gate(tmp_path, old, new, words)
    assert times_of("log10+g+f", cases) == [(5, 15)]
    assert "each side ran with its own defaults" in done.stdout


@pytest.fixture(scope="module")
def changed_results(tmp_path_factory):
    by_rows = "x.reshape(-1, width) * 2"
    old = [function(name, "n=1", 1) for name in ("widened", "tripled", "fixed")]
    old.append(function("rows", "width, n=1", "n * width", by_rows))
    new = [
        function("widened", "n=1", 1, "2 * x.astype(float)"),
        function("tripled", "n=2", 1, "3 * x"),
        function("fixed", "n=1", 1, "2 * x.reshape(32, 48)"),
        function("rows", "width, n=3", "n * width", by_rows),
    ]
    names = "new.py:widened new.py:tripled new.py:fixed new.py:rows"
    options = f"--param width=48 --size=8x16 {NUMPY_ONLY} {NO_SLOWDOWN_FAILS}"
    folder = tmp_path_factory.mktemp("changed_results")
    return gate(folder, "".join(old), "".join(new), f"{names} {options}")


def test_a_length_follows_the_size_on_both_sides(changed_results):
    done, cases = changed_results
    assert times_of("rows", cases) == [(16, 48)]
    assert "rows: each side ran with its own defaults" in done.stdout


@pytest.mark.parametrize(
    ("operation", "why"),
    [
        ("widened", "gives float32 (8, 16), and the new"),
        ("tripled", "it gives other values"),
        ("fixed", "no longer takes the sizes"),
    ],
)
def test_a_function_that_cannot_be_compared_spoils_the_pass_of_another(
    changed_results, operation, why
):
    done, cases = changed_results
    assert done.returncode == 2
    assert f"{operation}/numpy/plain" in done.stderr and why in done.stdout
    assert any(why in row["reason"] for row in cases if row["operation"] == operation)
    not_compared = {row["operation"] for row in cases if row["not_compared"]}
    assert operation in not_compared and "rows" not in not_compared
    assert "same" in [row["verdict"] for row in cases]


def test_a_lost_port_does_not_pass(tmp_path):
    old, new = (f"def f(x):\n    return {body}\n" for body in ("x + x", f"{UNPORTABLE} * 2"))
    words = f"new.py:f {WITH_PORTS}"
    done, cases = gate(tmp_path, CONSTANT_CLOCK + old, CONSTANT_CLOCK + new, words)
    assert done.returncode == 2
    assert [(row["implementation"], row["verdict"], row["not_compared"]) for row in cases] == [
        ("plain", "same", False),
        ("ported", "skipped", True),
    ]
    assert "it ran with the old code, and is now unavailable" in done.stdout


def test_values_within_a_stated_tolerance_pass_and_a_port_that_never_ran_is_ignored(tmp_path):
    old, new = (f"def f(x):\n    return {UNPORTABLE} * {gain}\n" for gain in (2, 2.001))
    words = f"new.py:f --rtol=0.01 {WITH_PORTS}"
    done, cases = gate(tmp_path, CONSTANT_CLOCK + old, CONSTANT_CLOCK + new, words)
    assert done.returncode == 0
    assert [(row["implementation"], row["verdict"]) for row in cases] == [
        ("plain", "same"),
        ("ported", "skipped"),
    ]
