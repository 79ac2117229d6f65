"""Bands of rows that each get their own cell size, where that changes down a raster."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.formats.cell_sizes import CellSizes
from kernelmatch.formats.geodesy import MAX_DISTANCE_ERROR, REPROJECT_ADVICE
from kernelmatch.workloads.file_headers import band_parameters, file_parameter_names
from kernelmatch.workloads.jobs import Job

BAND_ERROR = 0.001
"""In a cell's width or height. It moves a slope by at most 0.03 degrees."""


def split_by_cell_size(
    operation: Operation, job: Job, bands: Sequence[slice], is_divisible: bool
) -> list[slice]:
    """The bands, divided until one cell size holds for each."""
    cells = _varying_cells(operation, job)
    if cells is None:
        return list(bands)
    if is_divisible:
        return [part for band in bands for part in _halved(band, cells)]
    if (
        error := cells.error_within(slice(0, job.leading_input.first_source.size[0]))
    ) > MAX_DISTANCE_ERROR:
        fix = "apply its stages one at a time" if operation.stages else "declare halo= or by_rows="
        raise KernelmatchError(
            f"the cells of {job.leading_input.first_source.name} change size from row to "
            "row, so one size is wrong "
            f"by up to {error:.0%}, and {operation.name} cannot go in bands of rows; {fix}, "
            f"{REPROJECT_ADVICE}, or set {' and '.join(_unset(operation, job))}"
        )
    return list(bands)


def job_per_band(operation: Operation, job: Job, bands: Sequence[slice]) -> list[Job]:
    """The job as it is for each band."""
    if _varying_cells(operation, job) is None:
        return [job] * len(bands)
    return [_for_band(operation, job, band) for band in bands]


def _for_band(operation: Operation, job: Job, band: slice) -> Job:
    found = band_parameters(operation, job.inputs, band)
    changed = {name: found[name] for name in _unset(operation, job) if name in found}
    return replace(job, parameters={**job.parameters, **changed})


def _unset(operation: Operation, job: Job) -> list[str]:
    return [
        name for name in file_parameter_names(operation, "dx") if name not in job.user_set_names
    ]


def _varying_cells(operation: Operation, job: Job) -> CellSizes | None:
    """None if the job's own parameters hold for every row."""
    source = next((feed.first_source for feed in job.inputs if feed.first_source.cell_sizes), None)
    if not (source and source.cell_sizes and (names := _unset(operation, job))):
        return None
    cells, height = source.cell_sizes, source.size[0]
    if cells.error_within(slice(0, height)) <= BAND_ERROR:
        return None
    # Where only the width changes and the user has set dx, nothing that is left to us changes.
    top, bottom = (_for_band(operation, job, slice(row, row + 1)) for row in (0, height - 1))
    is_constant = all(
        top.parameters.get(name) == job.parameters.get(name) == bottom.parameters.get(name)
        for name in names
    )
    return None if is_constant else cells


def _halved(band: slice, cells: CellSizes) -> Iterator[slice]:
    """Halving gives few different heights, and each new one may cost buffers and compiling."""
    if cells.error_within(band) <= BAND_ERROR:
        yield band
        return
    middle = (band.start + band.stop) // 2
    yield from _halved(slice(band.start, middle), cells)
    yield from _halved(slice(middle, band.stop), cells)
