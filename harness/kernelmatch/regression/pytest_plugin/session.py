"""Turns marked tests into cases, and hands their times to pytest-benchmark."""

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
from kernelmatch.core.plain_functions import PlainFunction, Rival, is_text_argument
from kernelmatch.core.selection import Selection
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.regression.pytest_plugin import FIXTURE, SAVED_BENCHMARKS, SAVED_DEVICES
from kernelmatch.regression.pytest_plugin.marked_test_cases import MarkedTest
from kernelmatch.results.pytest_benchmark import (
    MACHINE_KEY,
    BenchmarkId,
    describe_devices,
    extra_info,
)
from kernelmatch.workloads.run_options import Options, selection_from_options

_NOT_COMPARED = "the saved time cannot be compared"


class SampleClock:
    """A timer for pytest-benchmark that advances by one of a worker's samples in each round.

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
        """Read the clock. Saved files show this method's name as their timer."""
        elapsed, self._elapsed = self._elapsed, 0.0
        return elapsed

    def _round(self) -> None:
        self._elapsed = next(self._samples)


@dataclass(frozen=True)
class BenchmarkCase:
    """The parameter of one generated test: a case in one scope."""

    test: MarkedTest
    identity: BenchmarkId
    clock: SampleClock
    was_timed: bool
    """Whether a saved run has a time that this case must be compared with."""


class BenchmarkSession:
    """A pytest plug-in that exists only once a marked test has been collected."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        resources = ExitStack()
        config.add_cleanup(resources.close)
        self._workers = resources.enter_context(WorkerGroup())
        self._tests: list[MarkedTest] = []
        self._active_test: MarkedTest | None = None

    def parametrize(self, metafunc: pytest.Metafunc, marker: pytest.Mark) -> None:
        try:
            test = MarkedTest(self._workers, _marker_selection(metafunc, marker))
        except (KernelmatchError, TypeError) as error:
            raise pytest.Collector.CollectError(f"{metafunc.definition.name}: {error}") from None
        self._tests.append(test)
        saved = self._saved_cases(metafunc.definition.nodeid)
        # A saved case whose workload or scope has gone stays a test, which fails.
        remaining = {case.id for case in test.cases}
        lost = [case for case in saved if case not in test.cases and case.id in remaining]
        entries = [
            BenchmarkCase(test, case, SampleClock(), case in saved) for case in (*test.cases, *lost)
        ]
        metafunc.parametrize(FIXTURE, entries, indirect=True, ids=lambda entry: entry.identity.name)

    def run(self, entry: BenchmarkCase, benchmark: Any) -> None:
        __tracebackhide__ = True
        test, case = entry.test, entry.identity
        if case not in test.cases:
            if benchmark.disabled:
                pytest.skip("only the saved run has this case")
            pytest.fail(f"{_NOT_COMPARED}: the test no longer has {case.name}", pytrace=False)
        if self._active_test and self._active_test is not test:
            self._active_test.stop_workers()
        self._active_test = test
        try:
            if benchmark.disabled:
                benchmark.pedantic(test.trial(case).verify)
                return
            timing = test.time(case)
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
        trial = test.trial(case)
        case = dataclasses.replace(case, size=trial.workload.record.size)
        other_params = {name: value for name, value in benchmark.params.items() if name != FIXTURE}
        benchmark.params = {**case.params, **other_params}
        benchmark.group = benchmark.group or case.group
        benchmark.extra_info.update(extra_info(trial.client.record, timing, test.thread_limit))
        entry.clock.play(benchmark, timing.samples)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        for item in items:
            if hasattr(item, "callspec") and (entry := item.callspec.params.get(FIXTURE)):
                # Only the closest marker counts, so ours goes first and takes in the user's.
                user_marker = item.get_closest_marker("benchmark")
                options = {
                    **(user_marker.kwargs if user_marker else {}),
                    "timer": entry.clock.kernelmatch,
                }
                item.add_marker(pytest.mark.benchmark(**options), append=False)

    def pytest_benchmark_update_machine_info(self, machine_info: dict[str, Any]) -> None:
        if devices := self._devices():
            machine_info[MACHINE_KEY] = devices

    @pytest.hookimpl(tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """Warn about each device that differs from the one in a saved run."""
        for saved_devices in self._config.stash.get(SAVED_DEVICES, []):
            for backend, device in self._devices().items():
                if (saved := saved_devices.get(backend, device)) != device:
                    changes = "; ".join(
                        f"{key} {saved.get(key)}, now {value}"
                        for key, value in device.items()
                        if saved.get(key) != value
                    )
                    line = f"kernelmatch: the saved {backend} times had {changes}"
                    terminalreporter.write_line(line, yellow=True)

    def _saved_cases(self, node_id: str) -> list[BenchmarkId]:
        cases = []
        for saved in self._config.stash.get(SAVED_BENCHMARKS, []):
            params = saved.get("params") or {}
            if saved["fullname"].startswith(f"{node_id}[") and "implementation" in params:
                names = (field.name for field in dataclasses.fields(BenchmarkId))
                case = BenchmarkId(*(params.get(name, "") for name in names))
                # The name of a case on the user's own inputs has no size, though its params do.
                is_sized = f"-{case.size}-{case.scope}" in saved["fullname"]
                cases.append(case if is_sized else dataclasses.replace(case, size=""))
        return list(dict.fromkeys(cases))

    def _devices(self) -> dict[str, dict[str, Any]]:
        return describe_devices(
            client.record for test in self._tests for client in test.clients.values()
        )


def _marker_selection(metafunc: pytest.Metafunc, marker: pytest.Mark) -> Selection:
    if "out" in marker.kwargs:
        raise KernelmatchError("the marker has no out=; save with --benchmark-json")
    folder = metafunc.definition.path.parent
    with ExitStack() as stack:
        # A worker may be unable to import the test file, so its functions are pickled by value.
        if metafunc.module.__name__ in sys.modules:
            cloudpickle.register_pickle_by_value(metafunc.module)
            stack.callback(cloudpickle.unregister_pickle_by_value, metafunc.module)
        selection = selection_from_options(marker.args, cast(Options, marker.kwargs), folder)
    return _relative_to_folder(selection, folder)


def _relative_to_folder(selection: Selection, folder: Path) -> Selection:
    """Make relative paths start at the test file's folder, wherever pytest was started."""
    paths = tuple(str(folder / path) for path in selection.sources.paths)
    inputs = selection.inputs
    if any(isinstance(given, str) for given in inputs):
        inputs = tuple(
            str(folder / given)
            if isinstance(given, str) and not is_text_argument(given, inputs, str(folder))
            else given
            for given in inputs
        )

    def in_folder(function: PlainFunction) -> PlainFunction:
        return dataclasses.replace(function, path=function.path and str(folder / function.path))

    return dataclasses.replace(
        selection,
        sources=dataclasses.replace(selection.sources, paths=paths),
        inputs=inputs,
        functions=tuple(map(in_folder, selection.functions)),
        rivals=tuple(Rival(in_folder(own.function), own.backend) for own in selection.rivals),
    )
