"""Gives pytest the `kernelmatch` marker and the `kernelmatch_benchmark` fixture.

pytest loads this for every suite on the machine, so it imports nothing until a test is marked.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pytest

FIXTURE = "kernelmatch_benchmark"
SAVED_DEVICES = pytest.StashKey[list[Any]]()
"""The devices recorded in each file that --benchmark-compare loaded."""
SAVED_BENCHMARKS = pytest.StashKey[list[dict[str, Any]]]()
"""The benchmarks in those files. They are kept only under --benchmark-compare-fail."""
_SESSION = "kernelmatch-session"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "kernelmatch(*operations, **options): one benchmark for each implementation and scope; "
        f"takes the arguments of kernelmatch.run, and needs the {FIXTURE} fixture",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if FIXTURE not in metafunc.fixturenames:
        return
    marker, config = metafunc.definition.get_closest_marker("kernelmatch"), metafunc.config
    if marker is None:
        raise pytest.Collector.CollectError(
            f'{metafunc.definition.name} uses {FIXTURE}; add @pytest.mark.kernelmatch("OPERATION")'
        )
    skipping = config.getoption("benchmark_skip", None)  # None means there is no pytest-benchmark.
    if skipping is None or (skipping and not config.getoption("benchmark_only")):
        reason = "--benchmark-skip" if skipping else "needs pytest-benchmark; pip install it"
        placeholder = pytest.param(None, id="all", marks=pytest.mark.skip(reason=reason))
        metafunc.parametrize(FIXTURE, [placeholder], indirect=True)
        return
    from kernelmatch.regression.pytest_plugin.session import BenchmarkSession

    if (session := config.pluginmanager.get_plugin(_SESSION)) is None:
        config.pluginmanager.register(session := BenchmarkSession(config), _SESSION)
    session.parametrize(metafunc, marker)


@pytest.fixture
def kernelmatch_benchmark(request: pytest.FixtureRequest, benchmark: Any) -> Callable[[], None]:
    """Call it to verify and time this test's case."""
    session: Any = request.config.pluginmanager.get_plugin(_SESSION)
    return lambda: session.run(request.param, benchmark)


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_benchmark_compare_machine_info(
    config: pytest.Config, machine_info: dict[str, Any], compared_benchmark: dict[str, Any]
) -> None:
    """This runs before any test, when no device is open, so the session compares devices later."""
    machine_info.pop("kernelmatch", None)
    if saved := compared_benchmark["machine_info"].get("kernelmatch"):
        machine_info["kernelmatch"] = saved
        config.stash.setdefault(SAVED_DEVICES, []).append(saved)
    if config.getoption("benchmark_compare_fail"):
        config.stash.setdefault(SAVED_BENCHMARKS, []).extend(compared_benchmark["benchmarks"])
