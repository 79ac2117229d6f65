"""One case's verdict, from made-up workers."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from made_up_runs import case, made_up_run

from kernelmatch.core.failure import Failure, WorkerError
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.selection import Selection
from kernelmatch.measuring.backend_worker import BackendWorker
from kernelmatch.measuring.trial import Trial
from kernelmatch.regression.case_comparison import CaseComparison
from kernelmatch.regression.findings import Comparison
from kernelmatch.regression.output import to_markdown
from kernelmatch.results.records import BackendRecord, Timing
from kernelmatch.workloads.planner import PreparedWorkload

NAME = ImplementationId("log10", "numpy", "plain")
WORKLOAD = PreparedWorkload(made_up_run([case(str(NAME))]).workloads[0], Path(), {})
WRONG, FAILED, ABSENT = (Failure(kind, "why") for kind in ("wrong", "error", "absent"))


class FakeSide:
    """A station."""

    is_gpu, record, crew = False, BackendRecord("numpy"), SimpleNamespace(on_gpu=0)
    worker_id, selection = 1, Selection()

    def __init__(self, seconds=1.0, *, probes=None, check=None, recheck=None, flags=()):
        self.failures = {
            BackendWorker.verify_workload: check,
            BackendWorker.verify_after_timing: recheck,
        }
        self.seconds, self.probes, self.flags, self.sampled = seconds, probes, flags, set()

    def screen(self, name, settings, is_brief):
        return self.probes

    def call(self, method, name, folder, *arguments):
        if failure := self.failures.get(method):
            raise WorkerError(failure)
        if method is BackendWorker.sample:
            self.sampled.add(arguments[0])
            return Timing((self.seconds,), self.flags)
        return self.seconds

    def is_automatic(self, name, failure):
        return False

    def excused(self, name, failure):
        return failure

    def cold(self):
        return self

    def stop(self):
        pass


def duel(has_old=True, **thresholds):
    return CaseComparison(NAME, WORKLOAD, thresholds or {"kernel": 5}, has_old)


def advance(one, old, new):
    one.measure_pair(Trial(old, NAME, WORKLOAD), Trial(new, NAME, WORKLOAD))


def findings(old, new, **thresholds):
    one = duel(old is not None, **thresholds)
    while one.is_undecided:
        advance(one, old or FakeSide(), new)
    return one.findings


@pytest.mark.parametrize(
    ("old", "new", "verdict", "words"),
    [
        ({}, {"probes": WRONG}, "broken", "became wrong"),
        ({}, {"check": FAILED}, "broken", "stopped running"),
        ({}, {"probes": ABSENT}, "broken", "stopped running"),
        ({}, {"recheck": WRONG}, "broken", "became wrong"),
        ({"probes": WRONG}, {}, "fixed", "old code is wrong"),
        ({"probes": ABSENT}, {}, "skipped", "old code is unavailable"),
        ({"probes": ABSENT}, {"probes": ABSENT}, "skipped", "unavailable"),
        ({"probes": ABSENT}, {"probes": WRONG}, "broken", "wrong"),
        ({"probes": WRONG}, {"probes": WRONG}, "skipped", "in the old code too"),
        ({"check": WRONG}, {}, "skipped", "today's inputs"),
        ({"recheck": WRONG}, {}, "skipped", "today's inputs"),
        ({"check": WRONG}, {"probes": WRONG}, "broken", "became wrong"),
        (None, {}, "added", ""),
        (None, {"probes": ABSENT}, "added", "unavailable"),
        (None, {"check": WRONG}, "broken", "new, and wrong"),
    ],
)
def test_a_case_that_is_not_right_on_both_sides_gets_no_time(old, new, verdict, words):
    (found,) = findings(None if old is None else FakeSide(**old), FakeSide(**new))
    assert (found.verdict, found.change, found.new_s) == (verdict, None, None)
    assert words in found.reason


def test_scopes_share_samples_but_keep_their_thresholds():
    new = FakeSide(1.1)
    found = findings(FakeSide(), new, kernel=5, upload=5, roundtrip=20)
    assert [(f.scope, f.verdict) for f in found] == [("kernel", "slower"), ("roundtrip", "same")]
    assert new.sampled == {"resident"}


def test_going_wrong_in_a_later_pair_withdraws_earlier_times():
    one = duel(kernel=5, roundtrip=20)
    for new in (FakeSide(1.1), FakeSide(1.1), FakeSide(1.1, recheck=WRONG)):
        advance(one, FakeSide(), new)
    assert [each.verdict for each in one.findings] == ["broken"]


def test_a_scope_that_the_backend_lacks_is_no_pass():
    assert [each.verdict for each in findings(FakeSide(), FakeSide(), upload=5)] == ["skipped"]


def test_first_calls_are_compared_pair_by_pair():
    (found,) = findings(FakeSide(1.0), FakeSide(2.0), first_call=5)
    assert (found.verdict, found.pair_ratios) == ("slower", (2.0,) * 4)


def test_what_disturbed_either_side_is_shown():
    found = findings(FakeSide(flags=("throttled",)), FakeSide(flags=("shared_gpu",)))
    assert found[0].flags == ("shared_gpu", "throttled")
    assert "flagged throttled: log10/numpy/plain" in to_markdown(
        Comparison("gate", "a", "b", found)
    )
