import compileall
import gc
import os
from importlib.metadata import entry_points
from pathlib import Path
from py_compile import PycInvalidationMode
from tempfile import TemporaryDirectory

import pytest
from backend_names import opened
from real_command import first_on_path

import kernelmatch
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.machine import core_count
from kernelmatch.core.plugin_sources import PluginSources
from kernelmatch.plugins.catalog import load_catalog
from kernelmatch.plugins.loader import bundled_root

# The longest start first, so that xdist's workers finish together. The first also leaves the
# built-in kernels compiled and verified for `apply`.
LONGEST_FILES = [
    "backend_contract", "running_functions", "gate_imports", "opencl_under_oclgrind",
    "cuda_compiles", "ports_verify", "functions_in_chains", "on_dask", "any_shape", "main_job",
    "diagnosis", "varying", "faulty_kernels", "numpy_adapter", "stacks", "stack_clipped", "plugins",
    "chain_runs", "ports_match_numpy", "gate_command", "tuning", "declared_spaces",
    "pytest_benchmark", "apply_processes", "process_faults", "released_commands", "apply_cache",
    "neighbours", "chain_results", "page_in_browser", "charts",
]  # fmt: skip


def pytest_collection_modifyitems(items):
    places = {f"test_{name}": place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more fills the time that tests spend waiting."""
    return core_count() + 1


def pytest_configure(config):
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
    # Page faults are slow in a virtual machine, and by default each large array pays them anew.
    keeping_pages = "hugetlb=1", f"top_pad={64 << 20}", f"mmap_threshold={32 << 20}"
    os.environ.setdefault("GLIBC_TUNABLES", ":".join(f"glibc.malloc.{s}" for s in keeping_pages))
    os.environ["PYTHONPATH"] = first_on_path(Path(__file__).with_name("at_start"))


def _write_bytecode():
    """Else each of a thousand processes compiles the plug-ins, and where Python is told to write
    no bytecode, the harness too."""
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
    """Other installed plug-ins are slow to load, and some import NumPy."""
    wanted = ("kernelmatch", "benchmark")
    others = [plugin.name for plugin in entry_points(group="pytest11") if plugin.name not in wanted]
    os.environ["PYTEST_ADDOPTS"] = " ".join(f"-p no:{name}" for name in others)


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
