"""An edit to a file that several implementations share counts as an edit to each of them."""

import shutil

import pytest
from backend_names import opened

from kernelmatch.applying.verification_key import verification_key
from kernelmatch.core.definitions import Implementation
from kernelmatch.plugins.implementation_record import record_implementation
from kernelmatch.plugins.loader import bundled_root, load_path


def identities(folder, catalog, name):
    """Return the source hash and the verification cache's key, which need no device."""
    (found,) = (
        definition
        for definition in load_path(folder)
        if isinstance(definition, Implementation) and definition.full_name == name
    )
    key = verification_key(catalog.operation(found.operation), found, opened("numpy"))
    assert key is not None
    return record_implementation(found).hash, key


@pytest.mark.parametrize(
    ("name", "file", "old", "new"),
    [
        ("stack_median/cupy/plain", "common/portable_c_cuda.h", "__device__", "__device__ inline"),
        ("stack_clipped/pyopencl/plain", "common/portable_c_opencl.h", "FLT_MAX", "3e38f"),
        ("stack_clipped/pycuda/tuned", "common/sorting_networks.h", "smaller", "minimum"),
        ("stack_median/pyopencl/tuned", "stack_median/stack_median_radix.c", "BINS 16", "BINS 8"),
        ("stack_median/numpy/network", "common/sorting_networks.py", "np.minimum", "np.fmin"),
        ("hsv/numba-cuda/tuned", "common/numba_intrinsics.py", "// 8", "// 16"),
        ("hillshade/cupy/tuned", "common/launch.py", "65535", "4095"),
    ],
)
def test_an_edit_changes_the_source_hash_and_the_cache_key(catalog, tmp_path, name, file, old, new):
    folder = tmp_path / "implementations"
    for part in ("common", name.partition("/")[0]):
        shutil.copytree(bundled_root() / "implementations" / part, folder / part)
    source_hash, key = identities(folder, catalog, name)
    assert identities(folder, catalog, name) == (source_hash, key)

    (folder / file).write_text((folder / file).read_text().replace(old, new))
    edited_hash, edited_key = identities(folder, catalog, name)
    assert edited_hash != source_hash
    assert edited_key != key
