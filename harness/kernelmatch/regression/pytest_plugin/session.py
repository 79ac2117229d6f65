"""Turning marked tests into cases, and handing their times to pytest-benchmark."""

from __future__ import annotations

import dataclasses
import itertools
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import cloudpickle
import pytest

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.failure import WorkerError
from kernelmatch.core.selection import Selection
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.regression.pytest_plugin import FIXTURE, SAVED_BENCHMARKS, SAVED_DEVICES
from kernelmatch.regression.pytest_plugin.suite import MarkedTest
from kernelmatch.results.pytest_benchmark import (
    MACHINE_KEY,
    BenchmarkId,
    describe_devices,
    extra_info,
)
from kernelmatch.workloads.run_options import Options, selection_from_options

_NOT_COMPARED = "the saved time cannot be compared"


class SampleClock:
    """A clock that each round moves on by one of a worker's samples.

    pytest-benchmark's own clock would time the launch or the wait, not the device's work. And
    since the samples come first, a case that goes wrong while it is timed records nothing.
    """

    def __init__(self) -> None:
        self._samples: Iterator[float] = iter(())
        self._elapsed = 0.0

    def play(self, benchmark: Any, samples: Sequence[float]) -> None:
        self._samples = itertools.cycle(samples)  # --benchmark-cprofile adds a call.
        benchmark.pedantic(self._round, rounds=len(samples))

    def kernelmatch(self) -> float:
        """The timer, which saved files know by this name."""
        elapsed, self._elapsed = self._elapsed, 0.0
        return elapsed

    def _round(self) -> None:
        self._elapsed = next(self._samples)


@dataclass(frozen=True)
class BenchmarkCase:
    suite: MarkedTest
    identity: BenchmarkId
    replay: SampleClock
    was_timed: bool
    """Whether a saved run has a time that this case must be compared with."""


class BenchmarkSession:
    """A pytest plug-in that exists only once a marked test has been collected."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        resources = ExitStack()
        config.add_cleanup(resources.close)
        self._crew = resources.enter_context(WorkerGroup())
        self._suites: list[MarkedTest] = []
        self._active: MarkedTest | None = None

    def parametrize(self, metafunc: pytest.Metafunc, marker: pytest.Mark) -> None:
        try:
            suite = MarkedTest(self._crew, _selection(metafunc, marker))
        except (KernelmatchError, TypeError) as error:
            raise pytest.Collector.CollectError(f"{metafunc.definition.name}: {error}") from None
        self._suites.append(suite)
        saved = self._saved_cases(metafunc.definition.nodeid)
        # A saved case whose workload or scope has gone stays a test, which fails.
        remaining = {case.id for case in suite.cases}
        lost = [case for case in saved if case not in suite.cases and case.id in remaining]
        entries = [
            BenchmarkCase(suite, case, SampleClock(), case in saved)
            for case in (*suite.cases, *lost)
        ]
        metafunc.parametrize(FIXTURE, entries, indirect=True, ids=lambda each: each.identity.name)

    def run(self, entry: BenchmarkCase, benchmark: Any) -> None:
        __tracebackhide__ = True
        suite, case = entry.suite, entry.identity
        if case not in suite.cases:
            if benchmark.disabled:
                pytest.skip("only the saved run has this case")
            pytest.fail(f"{_NOT_COMPARED}: the test no longer has {case.name}", pytrace=False)
        if self._active and self._active is not suite:
            self._active.rest()
        self._active = suite
        try:
            if benchmark.disabled:
                benchmark.pedantic(suite.trial(case).verify)
                return
            timing = suite.time(case)
        except WorkerError as error:
            failure, reason = error.failure, error.failure.reason
            if failure.status == "unavailable" or failure.automatic:
                if entry.was_timed:
                    message = f"{_NOT_COMPARED}: {case.id} is {failure.status}: {reason}"
                    raise pytest.fail.Exception(message, pytrace=False) from None
                raise pytest.skip.Exception(f"{case.backend}: {reason}") from None
            message = f"{case.id} {failure.status}: {reason}\n{failure.detail}".strip()
            raise pytest.fail.Exception(message, pytrace=False) from None
        except KernelmatchError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        trial = suite.trial(case)
        case = dataclasses.replace(case, size=trial.workload.record.size)
        others = {name: value for name, value in benchmark.params.items() if name != FIXTURE}
        benchmark.params = {**case.params, **others}
        benchmark.group = benchmark.group or case.group
        benchmark.extra_info.update(extra_info(trial.client.record, timing, suite.thread_limit))
        entry.replay.play(benchmark, timing.samples)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        for item in items:
            if entry := item.callspec.params.get(FIXTURE) if hasattr(item, "callspec") else None:
                # Only the closest marker counts, so ours goes first and takes in the user's.
                theirs = item.get_closest_marker("benchmark")
                options = {**(theirs.kwargs if theirs else {}), "timer": entry.replay.kernelmatch}
                item.add_marker(pytest.mark.benchmark(**options), append=False)

    def pytest_benchmark_update_machine_info(self, machine_info: dict[str, Any]) -> None:
        if devices := self._devices():
            machine_info[MACHINE_KEY] = devices

    @pytest.hookimpl(tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for saved in self._config.stash.get(SAVED_DEVICES, []):
            for backend, now in self._devices().items():
                if (then := saved.get(backend, now)) != now:
                    changes = [
                        f"{k} {then.get(k)}, now {v}" for k, v in now.items() if then.get(k) != v
                    ]
                    line = f"kernelmatch: the saved {backend} times had {'; '.join(changes)}"
                    terminalreporter.write_line(line, yellow=True)

    def _saved_cases(self, test: str) -> list[BenchmarkId]:
        cases = []
        for saved in self._config.stash.get(SAVED_BENCHMARKS, []):
            params = saved.get("params") or {}
            if saved["fullname"].startswith(f"{test}[") and "implementation" in params:
                names = (field.name for field in dataclasses.fields(BenchmarkId))
                case = BenchmarkId(*(params.get(name, "") for name in names))
                # The name of a case on the user's own inputs has no size, though its params do.
                is_sized = f"-{case.size}-{case.scope}" in saved["fullname"]
                cases.append(case if is_sized else dataclasses.replace(case, size=""))
        return list(dict.fromkeys(cases))

    def _devices(self) -> dict[str, dict[str, Any]]:
        return describe_devices(
            each.record for suite in self._suites for each in suite.stations.values()
        )


def _selection(metafunc: pytest.Metafunc, marker: pytest.Mark) -> Selection:
    if "out" in marker.kwargs:
        raise KernelmatchError("the marker has no out=; save with --benchmark-json")
    folder = metafunc.definition.path.parent
    with ExitStack() as stack:
        # A worker may be unable to import the test file, so its functions travel whole.
        if metafunc.module.__name__ in sys.modules:
            cloudpickle.register_pickle_by_value(metafunc.module)
            stack.callback(cloudpickle.unregister_pickle_by_value, metafunc.module)
        selection = selection_from_options(marker.args, cast(Options, marker.kwargs), folder)
    return _beside(selection, folder)


def _beside(selection: Selection, folder: Path) -> Selection:
    """Paths start at the test file, wherever pytest was started."""
    paths = tuple(str(folder / each) for each in selection.sources.paths)
    return dataclasses.replace(
        selection,
        sources=dataclasses.replace(selection.sources, paths=paths),
        inputs=tuple(str(folder / i) if isinstance(i, str) else i for i in selection.inputs),
        functions=tuple(
            dataclasses.replace(each, path=each.path and str(folder / each.path))
            for each in selection.functions
        ),
    )
