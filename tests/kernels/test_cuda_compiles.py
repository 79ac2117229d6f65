"""Every CUDA kernel compiles and is launched legally. No GPU takes part, so none of them runs."""

from functools import cache

import pytest
from cuda_dry_run import FAKES, H100, SMALL_CARD, dry_run
from kernel_catalog import last_configuration, shipped

from kernelmatch.plugins.loader import bundled_root

IMPLEMENTATIONS = {
    str(n): each for n, each in shipped().implementations.items() if each.backend in FAKES
}
CU_FILES = sorted((bundled_root() / "implementations").rglob("*.cu"))


@cache
def cached_dry_run(name, card):
    """The second card also tries a second configuration, which costs no further compiling."""
    implementation = IMPLEMENTATIONS[name]
    if card == SMALL_CARD:
        implementation = last_configuration(implementation)
    return dry_run(shipped().operation(implementation.operation), implementation, card)


@pytest.mark.parametrize("card", [H100, SMALL_CARD], ids=["H100", "48KB"])
@pytest.mark.parametrize("name", IMPLEMENTATIONS)
def test_it_compiles_and_its_launches_fit(name, card):
    session = cached_dry_run(name, card)
    assert session.launches or (session.library_calls and not session.sources)


def test_the_default_histogram_fits_the_small_card():
    """It alone sizes itself by the shared memory."""
    tuned = IMPLEMENTATIONS["histogram2d/cupy/tuned"]
    assert dry_run(shipped().operation("histogram2d"), tuned, SMALL_CARD).launches


@pytest.mark.parametrize("file", CU_FILES, ids=lambda file: file.name)
def test_each_cu_file_is_compiled(file):
    users = [
        name
        for name, each in IMPLEMENTATIONS.items()
        if each.operation == file.parent.name and each.backend != "numba-cuda"
    ]
    text = file.read_text()
    assert any(text in source for name in users for source in cached_dry_run(name, H100).sources)


def test_every_operation_and_the_template_have_each_cuda_library():
    found = {(each.operation, each.backend) for each in IMPLEMENTATIONS.values()}
    assert "template" in shipped().operations
    assert found == {(name, backend) for name in shipped().operations for backend in FAKES}
