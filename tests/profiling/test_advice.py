"""The advice follows from a profile. These profiles are made up."""

from collections import Counter

import pytest
from made_up_runs import GPU, case, made_up_run

from kernelmatch.profiling.advice import advise
from kernelmatch.profiling.comparing import FunctionOutcome
from kernelmatch.profiling.records import ProfiledFunction, SampledPlace, ScriptProfile, SourceLine
from kernelmatch.reports.summaries import summarise_workloads

SCRIPT = """\
import numpy as np
u = np.fromfile("u.raw")
if __name__ == "__main__":
    for frame in range(9):
        for _ in range(99):
            u = step(u)
            u *= 2
        np.save("u.npy", u)
    v = np.sort(u)
"""
RUN = made_up_run([case("numpy/plain", 1.0), case("cupy/ported", 0.02)])
ON_GPU = summarise_workloads(RUN)[0].entries[0]


@pytest.fixture
def line(tmp_path):
    (tmp_path / "sim.py").write_text(SCRIPT)
    return lambda number: SourceLine(str(tmp_path / "sim.py"), number)


def advice_for(line, seconds_by_line=(), outcomes=(), activity="computing"):
    samples = {
        SampledPlace((), line(n), activity): s * 1e6 for n, s in dict(seconds_by_line).items()
    }
    functions = [outcome.function for outcome in outcomes]
    profile = ScriptProfile(9.2, functions, Counter(samples), {line(8)}, set())
    return [" ".join(paragraph) for paragraph in advise(profile, outcomes)]


def won(line, name, seconds, saved, start=0.9, index=0, **fields):
    fields = {"similar_seconds": seconds, **fields}
    function = ProfiledFunction(index, name, line(1), seconds=seconds, **fields)
    return FunctionOutcome(function, RUN, winner=ON_GPU, saved_seconds=saved, start_seconds=start)


def test_the_gain_is_that_of_the_whole_script(line):
    assert advice_for(line, outcomes=[won(line, "photometry", 6.53, 6.4)]) == [
        "photometry is 71% of 9.2 s; with cupy/ported the script takes about 2.8 s. "
        f"That is on {GPU}, with its transfers. Each run also needs 0.90 s to load cupy, and up "
        "to a second for the kernels; the first compiles them."
    ]


def test_a_start_that_eats_the_gain_and_other_sizes_are_named(line):
    (text,) = advice_for(line, outcomes=[won(line, "f", 2.0, 0.5, similar_seconds=1.0)])
    assert "more than it saves" in text and "other sizes are 50% of its time" in text


def test_gains_add_up_only_for_functions_that_are_apart(line):
    apart = [won(line, "f", 4.0, 3.0), won(line, "g", 3.0, 2.0, index=1)]
    inner = won(line, "h", 2.0, 1.0, index=2, seconds_within={0: 2.0})
    *_, nested, together = advice_for(line, outcomes=[*apart, inner])
    assert "It runs inside f, so the gains do not add up." in nested
    assert together == "With f and g replaced, the script takes about 4.2 s."


def test_top_level_lines_are_whole_loops_without_side_effects(line):
    (text,) = advice_for(line, {6: 3.0, 7: 2.0, 9: 1.0})
    assert text.startswith("Top-level code is 65% of 9.2 s: sim.py lines 5 to 7 and sim.py line 9.")


def test_a_line_that_only_looks_like_reading_is_computing(line):
    samples = Counter({SampledPlace((), line(2), "computing", is_innermost=False): 9e6})
    ((text, _),) = advise(ScriptProfile(9.2, [], samples, set(), set()), [])
    assert text.startswith("Top-level code is 98%")


def test_many_calls_from_a_loop_get_the_advice_to_move_it(line):
    (text,) = advice_for(line, outcomes=[won(line, "step", 8, 1, calls=891, called_from=line(6))])
    assert "put the loop at sim.py lines 5 to 7 in a function" in text


@pytest.mark.parametrize(
    ("number", "activity", "name"),
    [(2, "computing", "Reading and writing files"), (9, "plotting", "Plotting")],
)
def test_a_gpu_will_not_help_with_reading_or_plotting(line, number, activity, name):
    advice = advice_for(line, {number: 8.0}, activity=activity)
    assert advice == [f"{name} is 87% of 9.2 s; a GPU will not help with that."]
