"""One case's verdict, from made-up workers."""

from pathlib import Path

import pytest
from made_up_runs import case, made_up_run

from kernelmatch.bench.bench import Bench
from kernelmatch.model.failure import Failure
from kernelmatch.regression.duel import Contest
from kernelmatch.regression.pairs import SideError
from kernelmatch.workloads.planner import Prepared

NAME = "log10/numpy/plain"
WRONG, FAILED, ABSENT = (Failure(status, "why") for status in ("wrong", "failed", "unavailable"))


class FakeSide:
    def __init__(self, seconds=1.0, *, probes=None, check=None, recheck=None):
        self.failures = {NAME: probes} if probes else {}
        self.seconds, self.check, self.recheck, self.sampled = seconds, check, recheck, set()

    def verify(self, name, folder):
        return self.failures.get(name) or self.check

    def samples(self, name, folder, scope, core):
        self.sampled.add(scope)
        return [self.seconds]

    def call(self, method, *arguments):
        if method is Bench.measured_as:
            return None if arguments[0] == "upload" else "resident"
        if self.recheck:
            raise SideError(self, self.recheck)
        return None


def contest(has_old=True, **thresholds):
    workload = Prepared(made_up_run([case(NAME)]).workloads[0], Path())
    return Contest(NAME, workload, thresholds or {"kernel": 5}, has_old)


def findings(old, new, **thresholds):
    one = contest(old is not None, **thresholds)
    while one.is_open:
        one.advance(old or FakeSide(), new)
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
    one = contest(kernel=5, roundtrip=20)
    for new in (FakeSide(1.1), FakeSide(1.1), FakeSide(1.1, recheck=WRONG)):
        one.advance(FakeSide(), new)
    assert [each.verdict for each in one.findings] == ["broken"]


def test_a_scope_that_the_backend_lacks_is_no_pass():
    assert [each.verdict for each in findings(FakeSide(), FakeSide(), upload=5)] == ["skipped"]


def test_first_calls_are_compared_pair_by_pair():
    (found,) = findings(FakeSide(1.0), FakeSide(2.0), first_call=5)
    assert (found.verdict, found.pair_ratios) == ("slower", (2.0,) * 4)
