"""How a search spends its budget, on a fake clock that only compiling advances."""

from types import SimpleNamespace

import pytest

from kernelmatch.core.search_space import split_configuration
from kernelmatch.core.selection import Selection
from kernelmatch.measuring.tuning import search
from kernelmatch.results.records import ImplementationRecord, Timing

VALUES = tuple(map(str, range(20)))
SECONDS_TO_COMPILE = 0.25


def cost(configuration):
    return 1 + sum(abs(int(value) - 13) for value in split_configuration(configuration).values())


@pytest.fixture
def explore(monkeypatch):
    clock = SimpleNamespace(now=0.0)

    def compile_it(trial):
        clock.now += SECONDS_TO_COMPILE

    def time_interleaved(trials, scopes, budget):
        for trial in trials:
            trial.timings["kernel"] = Timing((cost(trial.implementation.configuration),))

    monkeypatch.setattr(search.Trial, "verify", compile_it)
    monkeypatch.setattr(search, "time_interleaved", time_interleaved)
    workers = SimpleNamespace(run_concurrently=lambda tasks: [task() for task in tasks])
    clients = [SimpleNamespace(workers=workers, worker_pid=None, selection=Selection())]

    def explore(names, deadline):
        space, default = tuple((n, VALUES) for n in names), " ".join(f"{n}=0" for n in names)
        record = ImplementationRecord("op", "numpy", "k", "", (), 0, "", False, space, default)
        tried = []
        search.Search(record, None, clients, tried.extend, lambda: clock.now).explore(deadline)
        return [trial.implementation.configuration for trial in tried]

    return explore


def test_with_time_enough_each_configuration_is_tried_once(explore):
    tried = explore("ab", float("inf"))
    assert len(tried) == len(set(tried)) == 400


def test_the_default_is_tried_however_short_the_time(explore):
    assert explore("ab", -1) == ["a=0 b=0"]


def test_past_the_budget_the_space_is_sampled_and_not_walked(explore):
    tried = explore("abcd", 50)
    assert len(set(tried)) == 50 / SECONDS_TO_COMPILE
    for name in "abcd":
        assert len({split_configuration(configuration)[name] for configuration in tried}) >= 18
    # 41 of the 160,000 are as good, so 200 at random would find one once in twenty searches.
    assert min(map(cost, tried)) <= 3
