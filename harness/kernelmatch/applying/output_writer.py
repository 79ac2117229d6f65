"""Where the results of `kernelmatch apply` go."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path

from kernelmatch.applying.result_frames import Frames, ResultFrames
from kernelmatch.core.atomic_write import explain_write_errors
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.shape_rule import ShapeRule
from kernelmatch.core.text import join_names
from kernelmatch.formats import outputs
from kernelmatch.formats.writable_result import WritableResult
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.workloads.jobs import Job, JobList


class OutputWriter:
    """Making one refuses whatever can be refused before the work."""

    def __init__(self, plan: JobList, out: str, overwrite: bool, also_read: Sequence[Path]) -> None:
        if not out:
            raise KernelmatchError("--out is empty; name a file or a folder")
        self._plan, self._operation = plan, plan.requested
        self._layout = shape_rule_of(self._operation)
        self.path = Path(os.path.expanduser(out))  # noqa: PTH111
        read = [path for s in plan.sources if s.path for path in (s.path, *s.extra_files)]
        self._guard = outputs.OverwriteGuard([*read, *also_read], overwrite)
        self._series = any(job.leading_input.is_series for job in plan.jobs)
        several = len(plan.jobs) > 1
        named_folder = out.endswith(("/", os.sep)) or os.path.isdir(self.path)  # noqa: PTH112
        self.folder = self.path if named_folder or (several and not self.path.suffix) else None
        if self.folder:
            self._claim_folder()
            return
        self._format = outputs.output_format(self.path, self._operation, self._layout.output)
        if len(self._layout.results) > 1 and self._format != "npz":
            raise KernelmatchError(
                f"{self.path.name} cannot hold the results "
                f"{join_names(self._layout.result_names)} of "
                f"{self._operation.name}; give a .npz file, or a folder, ending in /"
            )
        if self._format == "csv" and any(job.green_and_blue for job in plan.jobs):
            raise KernelmatchError(
                f"{self.path.name} cannot hold three colours; give a .fits, .tif or .npy file"
            )
        if (several or self._series) and not self._holds_many(several):
            what = (
                f"{len(plan.jobs)} inputs"
                if several
                else plan.jobs[0].leading_input.first_source.describe()
            )
            single = ".csv" if len(self._layout.output.axes) < 2 else ".npy"
            raise KernelmatchError(
                f"{self.path.name} cannot hold the results for {what}; give a {single} file, "
                "or a folder, ending in /"
            )
        self._guard.claim(self.path)

    def _holds_many(self, several: bool) -> bool:
        if self._format == "csv":
            return len(self._layout.output.axes) < 2
        return self._format in ("npy", "npz") or (self._format in ("fits", "tiff") and not several)

    def _claim_folder(self) -> None:
        if os.path.isfile(self.path):  # noqa: PTH113
            raise KernelmatchError(f"{self.path} is a file; give a folder as --out")
        for job in self._plan.jobs:
            for path in self._in_folder(job, self._layout):
                self._guard.claim(path)

    def _in_folder(self, job: Job, layout: ShapeRule) -> list[Path]:
        """A file for each result."""
        source, colour = job.leading_input.first_source, bool(job.green_and_blue)
        stem = self._operation.name if source.path is None else ""
        if len(layout.results) == 1:
            return [self.path / outputs.name_in_folder(source, layout.output, colour, stem)]
        paths = [
            self.path / outputs.name_in_folder(source, each, colour, name)
            for name, each in zip(layout.result_names, layout.results, strict=True)
        ]
        return [p.with_suffix(".npy") for p in paths] if job.leading_input.is_series else paths

    def write(self, stream: ResultFrames) -> None:
        if not self.folder:
            labels = ["file"] * (len(self._plan.jobs) > 1) + ["frame"] * self._series
            self._write([self.path], iter(stream), labels, self._layout)
            return
        for job in self._plan.jobs:
            first = next(frames := stream.of(job))
            layout = self._layout_of(first[1])
            paths, claimed = self._in_folder(job, layout), self._in_folder(job, self._layout)
            for path in set(paths).difference(claimed):
                self._guard.claim(path)
            self._write(
                paths, chain([first], frames), ["frame"] * job.leading_input.is_series, layout
            )

    def _layout_of(self, results: Sequence[WritableResult]) -> ShapeRule:
        """A function's results may have other ranks and dtypes for this file than for the first."""
        if not self._operation.unconverted_inputs:
            return self._layout
        layouts = []
        for usual, result in zip(self._layout.results, results, strict=True):
            shape = result.values.shape
            axes = usual.axes if len(shape) == len(usual.axes) else ("?",) * len(shape)
            layouts.append(replace(usual, dtype=result.values.dtype, axes=axes))
        return replace(self._layout, results=tuple(layouts))

    def _write(
        self, paths: list[Path], frames: Frames, labels: list[str], layout: ShapeRule
    ) -> None:
        """`labels` say what tells the frames apart; with none, there is one."""
        pairs = zip(paths, layout.results, strict=False)
        kinds = [outputs.output_format(path, self._operation, result) for path, result in pairs]
        with ExitStack() as stack:
            partials = [stack.enter_context(self._guard.writing(path)) for path in paths]
            if labels and kinds == ["csv"]:
                outputs.write_csv_rows(((n, only) for n, (only,) in frames), labels, partials[0])
                return
            if not labels:
                ((_, results),) = frames
            elif set(kinds) == {"npy"}:
                outputs.write_npy_stacks((each for _, each in frames), partials, paths)
                return
            else:
                count = len(self._layout.results)
                spools = [
                    partials[0].with_name(f"{partials[0].name}.{n}.npy") for n in range(count)
                ]
                for spool in spools:
                    stack.callback(spool.unlink, missing_ok=True)
                names = paths * count if kinds == ["npz"] else paths
                results = outputs.write_npy_stacks((each for _, each in frames), spools, names)
            if kinds == ["npz"]:
                outputs.write_npz(
                    dict(zip(self._layout.result_names, results, strict=True)), partials[0]
                )
                return
            for result, kind, path, partial in zip(results, kinds, paths, partials, strict=True):
                with explain_write_errors(path, partial):
                    outputs.write_result(result, kind, partial)
