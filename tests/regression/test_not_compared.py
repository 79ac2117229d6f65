"""Nothing passes that was not compared, and each side of a function has its own defaults."""

import json

import numpy as np
import pytest
from made_up_runs import case, made_up_run
from real_command import kernelmatch
from test_gate_duel import ABSENT, NAME, WORKLOAD, WRONG, FakeSide, advance
from timed_plugins import plugin, write

from kernelmatch.regression.case_comparison import CaseComparison
from kernelmatch.regression.compare_runs import compare_runs
from kernelmatch.regression.output import conclusion
from kernelmatch.regression.thresholds import Thresholds
from kernelmatch.results.records import BackendRecord, DeviceRecord

# The clock reports the seconds that the last call stated, so a time shows its arguments.
CLOCK = """
import builtins
import numpy as np
from kernelmatch.measuring.clocks import HostSampler

HostSampler.__call__ = lambda sampler: (sampler._action(), builtins.stated)[1]

def costing(seconds, result):
    builtins.stated = seconds
    return result

def steady(x):
    return costing(0.5, x + 1)
"""


def gate(folder, old, new, words):
    write(folder, {"old.py": CLOCK + old, "new.py": CLOCK + new})
    np.save(folder / "x.npy", np.random.default_rng(0).random((32, 48), np.float32) + 1)
    common = "--base=old.py --input x.npy --scope=kernel --json=gate.json"
    chosen = "" if "--backend" in words else "--implementation=numpy/plain"
    done = kernelmatch("gate", *f"{words} {common} {chosen}".split(), cwd=folder)
    assert (folder / "gate.json").exists(), done.stderr
    return done, json.loads((folder / "gate.json").read_text())["cases"]


def function(arguments, seconds, result="2 * x"):
    return f"def f(x, {arguments}):\n    return costing({seconds}, {result})\n"


@pytest.mark.parametrize(
    ("old", "new", "words", "times"),
    [
        pytest.param(
            function("n=1, gone=2, how='a'", "n * gone * len(how)"),
            function("n=3, how='abc', added=5", "n * len(how) * added"),
            "new.py:f",
            [(2, 45)],
            id="changed, dropped, added and not a number",
        ),
        pytest.param(
            function("n=1", "n", "n * x"),
            function("n=3", "n", "n * x"),
            "new.py:f",
            [(1, 3)],
            id="the default changes the result",
        ),
        pytest.param(
            function("n=1, given=1, varied=1", "n * given * varied"),
            function("n=3, given=2, varied=2", "n * given * varied"),
            "new.py:f --param given=5 --vary varied=7,11",
            [(35, 105), (55, 165)],
            id="the user's values go to both",
        ),
        pytest.param(
            function("width, n=1", "n * width", "x.reshape(-1, width) * 2"),
            function("width, n=3", "n * width", "x.reshape(-1, width) * 2"),
            "new.py:f --param width=48 --size=8x16",
            [(16, 48)],
            id="a length follows the size on both",
        ),
        pytest.param(
            "def g(x, n=1):\n    return x + n\n" + function("n=1, given=1", "n * given"),
            "def g(x, n=1):\n    return x + n\n" + function("n=3, given=2", "n * given"),
            "log10+new.py:g+new.py:f --param given=5",
            [(5, 15)],
            id="two stages shared a parameter",
        ),
    ],
)
def test_each_side_keeps_its_own_defaults(tmp_path, old, new, words, times):
    done, cases = gate(tmp_path, old, new, words)
    assert done.returncode == 1, done.stdout
    assert [(row["old_s"], round(row["new_s"], 6)) for row in cases] == times
    assert "each side ran with its own defaults" in done.stdout


@pytest.mark.parametrize(
    ("new", "more", "why"),
    [
        (function("n=1", 1, "2 * x.astype(float)"), "", "gives float32 (32, 48), and the new"),
        (function("n=2", 1, "3 * x"), "", "it gives other values"),
        (function("n=1", 1, "2 * x.reshape(32, 48)"), "--size=8x8", "no longer takes the sizes"),
    ],
    ids=["dtype", "values", "size"],
)
def test_a_function_that_cannot_be_compared_spoils_the_pass_of_another(tmp_path, new, more, why):
    done, cases = gate(tmp_path, function("n=1", 1), new, f"new.py:f new.py:steady {more}")
    assert done.returncode == 2
    assert "f/numpy/plain" in done.stderr and why in done.stdout
    assert {row["operation"] for row in cases if row["not_compared"]} == {"f"}
    assert "same" in [row["verdict"] for row in cases]


def test_a_stated_tolerance_lets_slightly_other_values_be_compared(tmp_path):
    old, new = function("n=1", 1), function("n=1", 1, "2.001 * x")
    done, (row,) = gate(tmp_path, old, new, "new.py:f --rtol=0.01")
    assert (done.returncode, row["verdict"]) == (0, "same")


def test_a_lost_port_does_not_pass_but_a_library_that_never_ran_does_not_matter(tmp_path):
    old, new = (
        f"def f(x):\n    return {body}\n" for body in ("x + x", "np.array(x.tolist(), 'f') * 2")
    )
    clock = "HostSampler.__call__ = lambda sampler: (sampler._action(), 0.5)[1]\n"
    words = "new.py:f --backend=numpy --backend=numba-cpu --implementation=plain"
    done, cases = gate(tmp_path, clock + old, clock + new, f"{words} --implementation=ported")
    assert done.returncode == 2
    assert [(row["implementation"], row["verdict"], row["not_compared"]) for row in cases] == [
        ("plain", "same", False),
        ("ported", "skipped", True),
    ]
    assert "it ran with the old code, and is now unavailable" in done.stdout
    done, _ = gate(tmp_path, clock + new, clock + new, f"{words} --implementation=ported")
    assert done.returncode == 0


def test_a_dataset_that_has_gone_does_not_pass(tmp_path):
    dataset = '@km.dataset("double")\ndef {}(shape, rng):\n    return rng.random(shape, "f")\n'
    kernels = plugin(plain="costing(1e-3)") + dataset.format("kept")
    other = plugin(plain="costing(1e-3)").replace("double", "twice") + dataset.format("lost")
    other = other.replace('"double"', '"twice"')
    write(tmp_path, {"old.py": kernels + dataset.format("lost") + other, "new.py": kernels + other})
    words = "gate --plugin=new.py --base=old.py --dataset=kept --dataset=lost --scope=kernel"
    done = kernelmatch(*words.split(), cwd=tmp_path)
    assert done.returncode == 2, done.stdout
    assert "double/numpy/plain: cannot be compared: it no longer runs on the dataset" in done.stdout


class Route(FakeSide):
    def is_automatic(self, name, failure):
        return True


@pytest.mark.parametrize(
    ("side", "old", "new", "mismatch", "not_compared"),
    [
        (FakeSide, {"check": WRONG}, {}, "", True),
        (FakeSide, {"check": ABSENT}, {}, "", True),
        (FakeSide, {"probes": WRONG}, {}, "", False),
        (FakeSide, {"probes": ABSENT}, {"probes": ABSENT}, "", False),
        (FakeSide, {"check": ABSENT}, {"check": ABSENT}, "", False),
        (Route, {}, {"probes": ABSENT}, "", True),
        (Route, {}, {"recheck": WRONG}, "", True),
        (Route, {"probes": WRONG}, {"probes": WRONG}, "", False),
        (Route, {"check": WRONG}, {"check": WRONG}, "", False),
        (Route, {"probes": ABSENT}, {"check": WRONG}, "", False),
        (Route, {"check": WRONG}, {}, "", False),
        (Route, {"check": ABSENT}, {}, "", True),
        (Route, {"check": ABSENT}, {}, "another dtype", True),
        (Route, {"check": WRONG}, {"probes": ABSENT}, "another dtype", True),
        (Route, {"probes": ABSENT}, {"probes": ABSENT}, "another dtype", False),
    ],
)
def test_only_what_the_old_code_could_time_counts(side, old, new, mismatch, not_compared):
    duel = CaseComparison(NAME, WORKLOAD, {"kernel": 5}, True, mismatch)
    advance(duel, side(**old), side(**new))
    (finding,) = duel.findings
    assert (finding.not_compared, finding.verdict == "broken") == (not_compared, False)


def test_a_library_that_starts_on_one_side_only_does_not_pass():
    duel, new = CaseComparison(NAME, WORKLOAD, {"kernel": 5}, True), FakeSide()
    new.record = BackendRecord("numpy", DeviceRecord("CPU", is_gpu=False))
    advance(duel, FakeSide(probes=ABSENT), new)
    assert duel.findings[0].not_compared


TIMED = case("numba-cpu/as_is", kernel=1.0)
WRONG_ROUTE = case("numba-cpu/as_is", status="wrong", automatic=True)


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        ([TIMED], [], "passed"),
        ([TIMED, case("numba-cpu/as_is", kernel=1.0, size="8x8")], [TIMED], "error"),
        ([case("numba-cpu/as_is", kernel=1.0, roundtrip=1.0)], [TIMED], "error"),
        ([TIMED], [case("numba-cpu/as_is", kernel=1.0, roundtrip=1.0)], "passed"),
        ([TIMED], [case("numba-cpu/as_is")], "error"),
        ([case("numba-cpu/as_is")], [TIMED], "passed"),
        ([TIMED], [WRONG_ROUTE], "error"),
        ([case("numba-cpu/as_is", status="unavailable")], [WRONG_ROUTE], "passed"),
        ([], [WRONG_ROUTE], "passed"),
    ],
)
def test_stored_runs_follow_the_same_rule(old, new, outcome):
    runs = (made_up_run([case("numpy/plain", kernel=1.0), *cases]) for cases in (old, new))
    result = compare_runs(*runs, ("old", "new"), Thresholds())
    assert result.outcome == outcome
    assert ("log10/numba-cpu/as_is" in conclusion(result)) == (outcome == "error")


def test_stored_runs_on_another_card_do_not_pass_by_their_cpu_cases():
    cases = [case("numpy/plain", kernel=1.0), case("cupy/plain", kernel=1.0)]
    runs = made_up_run(cases), made_up_run(cases, gpu="Other")
    outcomes = [compare_runs(*runs, ("a", "b"), Thresholds(), f).outcome for f in (False, True)]
    assert outcomes == ["error", "passed"]
