"""Decide which files the results of `kernelmatch apply` go to, and write them there."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path

from kernelmatch.applying.result_frames import NumberedFrames, ResultFrames
from kernelmatch.core.atomic_write import explain_write_errors
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.shape_rule import ShapeRule
from kernelmatch.core.text import join_names
from kernelmatch.formats import outputs
from kernelmatch.formats.overwrite_guard import OverwriteGuard
from kernelmatch.formats.writable_result import WritableResult
from kernelmatch.formats.write_csv import write_csv_rows
from kernelmatch.formats.write_npy import write_npy_stacks, write_npz
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.workloads.jobs import Job, JobList

# os.path is used here because pathlib raises on an overlong name or an unknown ~user.


def names_a_folder(out: str) -> bool:
    """Return whether `--out` ends in a slash or is an existing folder."""
    return out.endswith("/") or os.path.isdir(os.path.expanduser(out))  # noqa: PTH111, PTH112


class OutputWriter:
    """Writes every job's results into one file, or each job's into its own files in a folder."""

    def __init__(
        self, plan: JobList, out: str, overwrite: bool, protected_files: Sequence[Path]
    ) -> None:
        """Raise now, before any work, if the results could not or must not be written there."""
        if not out:
            raise KernelmatchError("--out is empty; name a file or a folder")
        self._plan, self._operation = plan, plan.requested
        self._rule = shape_rule_of(self._operation)
        self._has_several_jobs = len(plan.jobs) > 1
        self._has_series = any(job.leading_input.is_series for job in plan.jobs)
        inputs = [path for s in plan.sources if s.path for path in (s.path, *s.extra_files)]
        self._guard = OverwriteGuard([*inputs, *protected_files], overwrite)
        self.path = Path(os.path.expanduser(out))  # noqa: PTH111
        is_folder = names_a_folder(out) or (self._has_several_jobs and not self.path.suffix)
        self.folder = self.path if is_folder else None
        if is_folder:
            self._claim_folder()
        else:
            self._claim_file()

    def write(self, frames: ResultFrames) -> None:
        if self.folder:
            for job in self._plan.jobs:
                self._write_into_folder(job, frames.for_job(job))
            return
        index_columns = []
        if self._has_several_jobs:
            index_columns.append("file")
        if self._has_series:
            index_columns.append("frame")
        self._write_files([self.path], iter(frames), index_columns, self._rule)

    def _claim_file(self) -> None:
        name, rule, jobs = self.path.name, self._rule, self._plan.jobs
        file_format = outputs.output_format(self.path, self._operation, rule.output)
        if len(rule.results) > 1 and file_format != "npz":
            raise KernelmatchError(
                f"{name} cannot hold the results {join_names(rule.result_names)} of "
                f"{self._operation.name}; give a .npz file, or a folder, ending in /"
            )
        if file_format == "csv" and any(job.green_and_blue for job in jobs):
            raise KernelmatchError(
                f"{name} cannot hold three colours; give a .fits, .tif or .npy file"
            )
        if (self._has_several_jobs or self._has_series) and not self._holds_frames(file_format):
            first = jobs[0].leading_input.first_source
            inputs = f"{len(jobs)} inputs" if self._has_several_jobs else first.describe()
            suffix = ".csv" if self._holds_frames("csv") else ".npy"
            raise KernelmatchError(
                f"{name} cannot hold the results for {inputs}; give a {suffix} file, "
                "or a folder, ending in /"
            )
        self._guard.claim(self.path)

    def _holds_frames(self, file_format: str) -> bool:
        """Return whether one file of this format can hold the results of every frame."""
        if file_format == "csv":
            return len(self._rule.output.axes) < 2
        if file_format in ("fits", "tiff"):
            return not self._has_several_jobs
        return file_format in ("npy", "npz")

    def _claim_folder(self) -> None:
        if os.path.isfile(self.path):  # noqa: PTH113
            raise KernelmatchError(f"{self.path} is a file; give a folder as --out")
        for job in self._plan.jobs:
            for path in self._paths_in_folder(job, self._rule):
                self._guard.claim(path)

    def _paths_in_folder(self, job: Job, rule: ShapeRule) -> list[Path]:
        source, is_colour = job.leading_input.first_source, bool(job.green_and_blue)
        if len(rule.results) == 1:
            stem = self._operation.name if source.path is None else ""
            return [self.path / outputs.name_in_folder(source, rule.output, is_colour, stem)]
        paths = [
            self.path / outputs.name_in_folder(source, result, is_colour, name)
            for name, result in zip(rule.result_names, rule.results, strict=True)
        ]
        return [p.with_suffix(".npy") for p in paths] if job.leading_input.is_series else paths

    def _write_into_folder(self, job: Job, frames: NumberedFrames) -> None:
        first_frame = next(frames)
        rule = self._actual_rule(first_frame[1])
        paths = self._paths_in_folder(job, rule)
        for unclaimed in set(paths).difference(self._paths_in_folder(job, self._rule)):
            self._guard.claim(unclaimed)
        index_columns = ["frame"] if job.leading_input.is_series else []
        self._write_files(paths, chain([first_frame], frames), index_columns, rule)

    def _actual_rule(self, results: Sequence[WritableResult]) -> ShapeRule:
        """Fit the rule to these results, since a function's ranks and dtypes may differ by file."""
        if not self._operation.unconverted_inputs:
            return self._rule
        rules = []
        for usual, result in zip(self._rule.results, results, strict=True):
            rank = len(result.values.shape)
            axes = usual.axes if rank == len(usual.axes) else ("?",) * rank
            rules.append(replace(usual, dtype=result.values.dtype, axes=axes))
        return replace(self._rule, results=tuple(rules))

    def _write_files(
        self, paths: list[Path], frames: NumberedFrames, index_columns: list[str], rule: ShapeRule
    ) -> None:
        """Write a file for each result, or one .npz file for all of them.

        `index_columns` names what tells the frames apart. If it is empty, there is just one frame.
        """
        formats = [
            outputs.output_format(path, self._operation, result)
            for path, result in zip(paths, rule.results, strict=False)
        ]
        with ExitStack() as cleanup:
            partials = [cleanup.enter_context(self._guard.writing(path)) for path in paths]
            if not index_columns:
                ((_, results),) = frames
            elif formats == ["csv"]:
                rows = ((number, result) for number, (result,) in frames)
                write_csv_rows(rows, index_columns, partials[0])
                return
            elif set(formats) == {"npy"}:
                write_npy_stacks((frame for _, frame in frames), partials, paths)
                return
            else:
                # The other formats need the whole stack, which is first spooled to .npy files.
                count = len(rule.results)
                spools = [Path(f"{partials[0]}.{n}.npy") for n in range(count)]
                for spool in spools:
                    cleanup.callback(spool.unlink, missing_ok=True)
                shown_paths = paths * count if formats == ["npz"] else paths
                stacked = (frame for _, frame in frames)
                results = write_npy_stacks(stacked, spools, shown_paths)

            if formats == ["npz"]:
                write_npz(dict(zip(rule.result_names, results, strict=True)), partials[0])
                return
            files = zip(results, formats, paths, partials, strict=True)
            for result, file_format, path, partial in files:
                with explain_write_errors(path, partial):
                    outputs.write_result(result, file_format, partial)
