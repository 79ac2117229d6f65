"""The order of the tests, their environment, the fast tier, and the fixtures that all share."""

import compileall
import gc
import os
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from py_compile import PycInvalidationMode
from tempfile import TemporaryDirectory

import pytest
from backend_names import opened
from fork_client import SERVER_VARIABLE, PopenThatForksWorkers
from fork_server import running_server
from real_command import first_on_path

import kernelmatch
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.machine import core_count
from kernelmatch.core.plugin_sources import PluginSources
from kernelmatch.plugins.catalog import load_catalog
from kernelmatch.plugins.loader import bundled_root
from kernelmatch.verification import verifier

# The longest start first, so that xdist's workers finish together. The first also leaves the
# built-in kernels compiled and verified for `apply`.
LONGEST_FILES = [
    "backend_contract", "numpy_compilers", "on_dask", "ports_verify", "ports_match_numpy",
    "whole_programs", "indexing_calls", "element_loops", "probing_ports",
    "cuda_compiles", "opencl_under_oclgrind", "chain_stage", "gate_imports", "gate_functions",
    "function_dispatcher", "function_worker", "faulty_kernels", "any_shape", "as_is_in_numba",
    "checked_kernel", "next_step_works", "ports_raise", "chain_results", "specialisations",
    "chain_runs", "diagnosis", "numba_cache", "ports_compile", "redaction", "apply_processes",
    "varying", "run_command", "gate_command", "tuner", "plugins", "pytest_benchmark",
    "process_faults", "declared_spaces", "numpy_calls", "control_flow", "random_programs",
    "apply_random", "iteration", "scipy_calls", "example_makers", "random_functions",
]  # fmt: skip
# The others are slow to import or compile anew in each process. OpenCL keeps its code on disk.
FAST_BACKENDS = ("numpy", "opencv", "pyopencl")
FOLDERS_WITH_SHORT_WAITS = ("applying", "functions", "standalone", "verification")


@pytest.hookimpl(tryfirst=True)  # The marks must be there before -m selects by them.
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if parameters.get("backend", "numpy") not in FAST_BACKENDS:
            item.add_marker(pytest.mark.slow)
    places = {f"test_{name}": place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Choose how a test and its fixtures start Python. In the fast tier, that fails the test."""
    start = subprocess.Popen.__init__

    def start_unless_python(self, args, *more, **options):
        if isinstance(args, list | tuple) and str(args[0]) == sys.executable:
            raise AssertionError("this test starts a Python process; mark it with pytest.mark.slow")
        start(self, args, *more, **options)

    with pytest.MonkeyPatch.context() as patch:
        if item.config.getoption("markexpr") == "not slow":
            patch.setattr(subprocess.Popen, "__init__", start_unless_python)
        if item.get_closest_marker("fresh_processes"):
            patch.delenv(SERVER_VARIABLE, raising=False)
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session):
    """Keep a fork server for the tests that start processes."""
    has_slow_tests = any(item.get_closest_marker("slow") for item in session.items)
    if not has_slow_tests or session.config.getoption("fresh_processes"):
        return (yield)
    # OpenCV changes LD_LIBRARY_PATH as it loads. Had the server started before, no fork would do.
    with suppress(ImportError):
        import_module("cv2")
    with running_server() as address, pytest.MonkeyPatch.context() as patch:
        patch.setenv(SERVER_VARIABLE, address)
        patch.setattr(subprocess, "Popen", PopenThatForksWorkers)
        return (yield)


def pytest_addoption(parser):
    parser.addoption("--fresh-processes", action="store_true", help="use no fork server")


def pytest_sessionfinish():
    gc.freeze()  # pytest ends with ten collections, which take seconds with Numba loaded.


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Use one more worker than there are cores, to fill the time that tests spend waiting."""
    return core_count() + 1


def pytest_configure(config):
    config.addinivalue_line("markers", "fresh_processes: its processes must not be forks")
    gc.set_threshold(50_000)  # Numba makes millions of objects that live long.
    if hasattr(config, "workerinput"):  # An xdist worker inherits the rest.
        return
    _write_bytecode()
    not_the_users_cache = TemporaryDirectory()
    config.add_cleanup(not_the_users_cache.cleanup)
    os.environ["KERNELMATCH_CACHE_DIR"] = not_the_users_cache.name
    # Idle threads would spin on the cores that other tests need.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    # PoCL's vectoriser takes minutes on the long sorting networks that are meant for a GPU.
    os.environ.setdefault("POCL_WORK_GROUP_METHOD", "loops")
    if "avx2" in Path("/proc/cpuinfo").read_text().split():
        # PyTorch would otherwise try each instruction set with the C++ compiler, in each process.
        os.environ.setdefault("ATEN_CPU_CAPABILITY", "avx2")
        os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")
    # Page faults are slow in a virtual machine, and by default each large array pays them anew.
    keeping_pages = "hugetlb=1", f"top_pad={64 << 20}", f"mmap_threshold={32 << 20}"
    os.environ.setdefault("GLIBC_TUNABLES", ":".join(f"glibc.malloc.{s}" for s in keeping_pages))
    os.environ["PYTHONPATH"] = first_on_path(Path(__file__).with_name("at_start"))


def _write_bytecode():
    """Compile the harness and the built-ins once, or each of a thousand processes would."""
    compileall.compile_dir(Path(kernelmatch.__file__).parent, quiet=2)
    for name in ("implementations", "datasets"):
        # By hash, since a size and a time in whole seconds can hide a quick edit.
        by_hash = PycInvalidationMode.CHECKED_HASH
        compileall.compile_dir(bundled_root() / name, quiet=2, invalidation_mode=by_hash)


@pytest.fixture(scope="session", autouse=True)
def _not_an_xdist_worker():
    """pytest-benchmark turns itself off in a nested pytest that inherits this."""
    os.environ.pop("PYTEST_XDIST_WORKER", None)


@pytest.fixture(scope="session", autouse=True)
def _only_our_plugins_in_a_nested_pytest():
    """Other installed plug-ins are slow to load, and some import NumPy.

    With plain assertions, pytest does not compile the whole harness again in order to rewrite it.
    """
    wanted = ("kernelmatch", "benchmark")
    others = [plugin.name for plugin in entry_points(group="pytest11") if plugin.name not in wanted]
    os.environ["PYTEST_ADDOPTS"] = " ".join(
        ["--assert=plain", *(f"-p no:{name}" for name in others)]
    )


@pytest.fixture(autouse=True)
def _short_waits(request, monkeypatch):
    """Shorten the in-process checks for races and late work, which have tests of their own."""
    folder = request.path.parent.name
    if folder in FOLDERS_WITH_SHORT_WAITS and "real_waits" not in request.fixturenames:
        monkeypatch.setattr(verifier, "_GRACE_SECONDS", 0)
        monkeypatch.setattr(verifier, "_MANY_CALLS", 4)


@pytest.fixture
def real_waits():
    """Ask for this in a test of late work, or of a fault that needs many calls to show."""


@pytest.fixture(scope="session")
def catalog():
    return load_catalog(PluginSources())


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("KERNELMATCH_REAL_DATA")
    if not folder:
        pytest.skip("KERNELMATCH_REAL_DATA does not name a folder of real data")
    return Path(folder).resolve()


@pytest.fixture(params=BACKENDS)
def backend(request):
    """Each backend that is present."""
    return opened(request.param)
