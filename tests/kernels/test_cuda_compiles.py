"""Every CUDA kernel compiles and is launched legally. No GPU takes part, so none of them runs."""

from dataclasses import replace
from functools import cache

import pytest
from cuda_dry_run import FAKES, H100, SMALL_CARD, dry_run
from kernel_catalog import last_configuration, shipped_catalog

from kernelmatch.plugins.loader import bundled_root

pytestmark = pytest.mark.slow

IMPLEMENTATIONS = {
    str(name): implementation
    for name, implementation in shipped_catalog().implementations.items()
    if implementation.backend in FAKES
}
TUNABLE = [name for name, implementation in IMPLEMENTATIONS.items() if implementation.space]
CUDA_FILES = sorted(
    file
    for pattern in ("*.cu", "*.c", "*.h")
    for file in (bundled_root() / "implementations").rglob(pattern)
    if "opencl" not in file.name
)


def dry_run_on(card, implementation):
    return dry_run(shipped_catalog().operation(implementation.operation), implementation, card)


@cache
def default_dry_run(name):
    """A tunable kernel's defaults are meant for an H100. The others are the same on any card, so
    they are compiled once, for the card with the tighter limits."""
    card = H100 if name in TUNABLE else replace(SMALL_CARD, uses_nvcc=True)
    return dry_run_on(card, IMPLEMENTATIONS[name])


@pytest.mark.parametrize("name", IMPLEMENTATIONS)
def test_it_compiles_and_its_launches_fit(name):
    session = default_dry_run(name)
    assert session.launches or (session.library_calls and not session.sources)


@pytest.mark.parametrize("name", TUNABLE)
def test_another_configuration_fits_the_small_card(name):
    assert dry_run_on(SMALL_CARD, last_configuration(IMPLEMENTATIONS[name])).launches


def test_the_default_histogram_fits_the_small_card():
    """No other kernel sizes itself by the card's shared memory."""
    assert dry_run_on(SMALL_CARD, IMPLEMENTATIONS["histogram2d/cupy/tuned"]).launches


@pytest.mark.parametrize("file", CUDA_FILES, ids=lambda file: file.name)
def test_every_kernel_file_is_compiled(file):
    candidates = [
        name
        for name, implementation in IMPLEMENTATIONS.items()
        if file.parent.name in (implementation.operation, "common")
        and implementation.backend != "numba-cuda"
    ]
    text = file.read_text()
    assert any(text in source for name in candidates for source in default_dry_run(name).sources)


def test_every_operation_and_the_template_have_every_cuda_library():
    operations = shipped_catalog().operations
    assert "template" in operations
    assert {(found.operation, found.backend) for found in IMPLEMENTATIONS.values()} == {
        (operation, backend) for operation in operations for backend in FAKES
    }
