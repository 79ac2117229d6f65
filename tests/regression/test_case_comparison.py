"""A case gets the right verdict from fake workers, and no time unless both sides are right."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from made_up_runs import case, made_up_run

from kernelmatch.core.failure import Failure, WorkerError
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.selection import Selection
from kernelmatch.measuring.backend_worker import BackendWorker
from kernelmatch.measuring.trial import Trial
from kernelmatch.regression.base_workloads import BaseWorkload
from kernelmatch.regression.case_comparison import CaseComparison
from kernelmatch.regression.findings import Comparison
from kernelmatch.regression.output import to_markdown
from kernelmatch.results.records import BackendRecord, DeviceRecord, Timing
from kernelmatch.workloads.planner import PreparedWorkload

NAME = ImplementationId("log10", "numpy", "plain")
WORKLOAD = PreparedWorkload(made_up_run([case(str(NAME))]).workloads[0], Path(), {})
WRONG, FAILED, ABSENT = (Failure(kind, "why") for kind in ("wrong", "error", "absent"))


class FakeClient:
    """A `BackendClient` whose kernel takes a fixed time, or fails at a chosen step."""

    is_gpu, record = False, BackendRecord("numpy")
    workers, worker_pid, selection = SimpleNamespace(gpu_worker_count=0), 1, Selection()

    def __init__(self, seconds=1.0, *, probes=None, check=None, recheck=None, flags=()):
        self.failures = {
            BackendWorker.verify_workload: check,
            BackendWorker.verify_after_timing: recheck,
        }
        self.seconds, self.probes, self.flags, self.sampled = seconds, probes, flags, set()

    def verify_probes(self, *args, **kwargs):
        return self.probes

    def call(self, method, name, folder, *args):
        if failure := self.failures.get(method):
            raise WorkerError(failure)
        if method is BackendWorker.sample:
            self.sampled.add(args[0])
            return Timing((self.seconds,), self.flags)
        return self.seconds

    def is_automatic(self, name, failure):
        return False

    def excuse_if_automatic(self, name, failure):
        return failure

    def clone_with_cold_caches(self):
        return self

    def stop(self):
        pass


def new_comparison(exists_in_base=True, mismatch="", **thresholds):
    base = BaseWorkload(WORKLOAD, mismatch)
    return CaseComparison(NAME, base, WORKLOAD, thresholds or {"kernel": 5}, exists_in_base)


def measure_pair(comparison, base, head):
    comparison.measure_pair(Trial(base, NAME, WORKLOAD), Trial(head, NAME, WORKLOAD))


def findings(base, head, **thresholds):
    comparison = new_comparison(base is not None, **thresholds)
    while comparison.is_undecided:
        measure_pair(comparison, base or FakeClient(), head)
    return comparison.findings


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
    (found,) = findings(None if old is None else FakeClient(**old), FakeClient(**new))
    assert (found.verdict, found.change, found.new_s) == (verdict, None, None)
    assert words in found.reason


def test_scopes_share_samples_but_keep_their_thresholds():
    new = FakeClient(1.1)
    found = findings(FakeClient(), new, kernel=5, upload=5, roundtrip=20)
    assert [(row.scope, row.verdict) for row in found] == [
        ("kernel", "slower"),
        ("roundtrip", "same"),
    ]
    assert new.sampled == {"resident"}


def test_going_wrong_in_a_later_pair_withdraws_earlier_times():
    comparison = new_comparison(kernel=5, roundtrip=20)
    for new in (FakeClient(1.1), FakeClient(1.1), FakeClient(1.1, recheck=WRONG)):
        measure_pair(comparison, FakeClient(), new)
    assert [finding.verdict for finding in comparison.findings] == ["broken"]


def test_a_scope_that_the_backend_lacks_is_no_pass():
    assert [finding.verdict for finding in findings(FakeClient(), FakeClient(), upload=5)] == [
        "skipped"
    ]


def test_first_calls_are_compared_pair_by_pair():
    (found,) = findings(FakeClient(1.0), FakeClient(2.0), first_call=5)
    assert (found.verdict, found.pair_ratios) == ("slower", (2.0,) * 4)


def test_what_disturbed_either_side_is_shown():
    found = findings(FakeClient(flags=("throttled",)), FakeClient(flags=("shared_gpu",)))
    assert found[0].flags == ("shared_gpu", "throttled")
    assert "flagged throttled: log10/numpy/plain" in to_markdown(
        Comparison("gate", "a", "b", found)
    )


class RouteClient(FakeClient):
    """A client whose kernel is a plain function's automatic route."""

    def is_automatic(self, name, failure):
        return True


@pytest.mark.parametrize(
    ("client", "old", "new", "mismatch", "not_compared"),
    [
        (FakeClient, {"check": WRONG}, {}, "", True),
        (FakeClient, {"check": ABSENT}, {}, "", True),
        (FakeClient, {"probes": WRONG}, {}, "", False),
        (FakeClient, {"probes": ABSENT}, {"probes": ABSENT}, "", False),
        (FakeClient, {"check": ABSENT}, {"check": ABSENT}, "", False),
        (RouteClient, {}, {"probes": ABSENT}, "", True),
        (RouteClient, {}, {"recheck": WRONG}, "", True),
        (RouteClient, {"probes": WRONG}, {"probes": WRONG}, "", False),
        (RouteClient, {"check": WRONG}, {"check": WRONG}, "", False),
        (RouteClient, {"probes": ABSENT}, {"check": WRONG}, "", False),
        (RouteClient, {"check": WRONG}, {}, "", False),
        (RouteClient, {"check": ABSENT}, {}, "", True),
        (RouteClient, {"check": ABSENT}, {}, "another dtype", True),
        (RouteClient, {"check": WRONG}, {"probes": ABSENT}, "another dtype", True),
        (RouteClient, {"probes": ABSENT}, {"probes": ABSENT}, "another dtype", False),
    ],
)
def test_only_what_the_old_code_could_time_counts(client, old, new, mismatch, not_compared):
    comparison = new_comparison(mismatch=mismatch)
    measure_pair(comparison, client(**old), client(**new))
    (finding,) = comparison.findings
    assert (finding.not_compared, finding.verdict == "broken") == (not_compared, False)


def test_a_library_that_starts_on_one_side_only_does_not_pass():
    comparison, new = new_comparison(), FakeClient()
    new.record = BackendRecord("numpy", DeviceRecord("CPU", is_gpu=False))
    measure_pair(comparison, FakeClient(probes=ABSENT), new)
    assert comparison.findings[0].not_compared
