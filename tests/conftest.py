import os
from pathlib import Path

import pytest
from backend_names import opened

from kernelmatch.model.libraries import BACKENDS
from kernelmatch.model.sources import Sources
from kernelmatch.plugins.catalog import load_catalog


@pytest.fixture(scope="session", autouse=True)
def _not_an_xdist_worker():
    """pytest-benchmark turns itself off in a nested pytest that inherits this."""
    os.environ.pop("PYTEST_XDIST_WORKER", None)


@pytest.fixture(scope="session", autouse=True)
def _not_the_users_cache(tmp_path_factory):
    os.environ["KERNELMATCH_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def catalog():
    return load_catalog(Sources())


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
