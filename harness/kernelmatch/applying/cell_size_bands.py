"""Split a raster whose cell size changes with latitude into bands that each have their own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.formats.cell_sizes import CellSizes
from kernelmatch.formats.geodesy import MAX_DISTANCE_ERROR, REPROJECT_ADVICE
from kernelmatch.workloads.file_headers import band_parameters, file_parameter_names
from kernelmatch.workloads.jobs import Job

_MAX_BAND_ERROR = 0.001
"""This relative error in a cell's width or height moves a slope by at most 0.03 degrees."""


def split_by_cell_size(
    operation: Operation, job: Job, bands: Sequence[slice], can_split: bool
) -> list[slice]:
    """Divide the bands until one cell size holds for each.

    If they cannot be split, raise unless one size is nearly right for the whole raster.
    """
    cell_sizes = _varying_cell_sizes(operation, job)
    if cell_sizes is None:
        return list(bands)
    if can_split:
        return [part for band in bands for part in _bisect(band, cell_sizes)]
    source = job.leading_input.first_source
    error = cell_sizes.error_within(slice(0, source.size[0]))
    if error > MAX_DISTANCE_ERROR:
        fix = "apply its stages one at a time" if operation.stages else "declare halo= or by_rows="
        raise KernelmatchError(
            f"the cells of {source.name} change size from row to row, so one size is wrong by up "
            f"to {error:.0%}, and {operation.name} cannot go in bands of rows; {fix}, "
            f"{REPROJECT_ADVICE}, or set {' and '.join(_unset_size_parameters(operation, job))}"
        )
    return list(bands)


def job_per_band(operation: Operation, job: Job, bands: Sequence[slice]) -> list[Job]:
    """Return a copy of the job for each band, with that band's cell size in its parameters."""
    if _varying_cell_sizes(operation, job) is None:
        return [job] * len(bands)
    return [_job_for_band(operation, job, band) for band in bands]


def _job_for_band(operation: Operation, job: Job, band: slice) -> Job:
    in_band = band_parameters(operation, job.inputs, band)
    names = _unset_size_parameters(operation, job)
    changed = {name: in_band[name] for name in names if name in in_band}
    return replace(job, parameters={**job.parameters, **changed})


def _unset_size_parameters(operation: Operation, job: Job) -> list[str]:
    """Return the parameters that come from the file's cell size, and that the user has not set."""
    names = file_parameter_names(operation, "dx")
    return [name for name in names if name not in job.user_set_names]


def _varying_cell_sizes(operation: Operation, job: Job) -> CellSizes | None:
    """Return the raster's cell sizes, or None if the job's parameters hold for every row."""
    sources = (bound.first_source for bound in job.inputs)
    source = next((source for source in sources if source.cell_sizes), None)
    if not (source and source.cell_sizes and (names := _unset_size_parameters(operation, job))):
        return None
    cell_sizes, height = source.cell_sizes, source.size[0]
    if cell_sizes.error_within(slice(0, height)) <= _MAX_BAND_ERROR:
        return None
    # If only the width varies and the user has set dx, the remaining parameters are constant.
    top, bottom = (_job_for_band(operation, job, slice(row, row + 1)) for row in (0, height - 1))
    is_constant = all(
        top.parameters.get(name) == job.parameters.get(name) == bottom.parameters.get(name)
        for name in names
    )
    return None if is_constant else cell_sizes


def _bisect(band: slice, cell_sizes: CellSizes) -> Iterator[slice]:
    """Split by halving, which gives few distinct heights. Each may cost buffers and compiling."""
    if cell_sizes.error_within(band) <= _MAX_BAND_ERROR:
        yield band
        return
    middle = (band.start + band.stop) // 2
    yield from _bisect(slice(band.start, middle), cell_sizes)
    yield from _bisect(slice(middle, band.stop), cell_sizes)
