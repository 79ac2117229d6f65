"""Implement `kernelmatch apply`, which reads its inputs from files and writes its results."""

from __future__ import annotations

import inspect
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelmatch.applying.engine import ApplyEngine, ResultChunk
from kernelmatch.applying.implementation_choice import ImplementationPreference
from kernelmatch.applying.output_writer import OutputWriter, names_a_folder
from kernelmatch.applying.planning import plan_apply
from kernelmatch.applying.result_frames import ResultFrames
from kernelmatch.backends import backend_class
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.parallel import consume_in_thread
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.core.plugin_cwd import in_plugin_cwd, plugin_changed_cwd
from kernelmatch.core.plugin_sources import PluginSources
from kernelmatch.core.progress import Progress
from kernelmatch.core.stated_tolerance import StatedTolerance
from kernelmatch.functions.flattening import flatten_call
from kernelmatch.functions.loading import load_function_cached, with_absolute_path
from kernelmatch.functions.user_arguments import UserArguments
from kernelmatch.plugins.catalog import load_catalog
from kernelmatch.workloads.file_headers import merge_notes


@dataclass(frozen=True)
class ApplyRequest:
    """The arguments of one `kernelmatch apply`."""

    operation: str
    inputs: Sequence[str]
    out: str
    settings: Mapping[str, Any]
    """These are the parameters, and the inputs that are given by name."""
    preference: ImplementationPreference
    overwrite: bool = False
    protected_files: Sequence[Path] = ()
    """These must not be replaced, even with `overwrite`. The inputs are always protected."""
    nodata: float | None = None
    tolerance: StatedTolerance | None = None
    max_calls: int | None = None
    """This stops the work early, for timing the command's start-up."""


def apply_files(
    plain_functions: Sequence[PlainFunction],
    sources: PluginSources,
    request: ApplyRequest,
    progress: Progress,
) -> int:
    """Carry out the request, and return the number of calls that all of its inputs take."""
    located = [with_absolute_path(plain) for plain in plain_functions]
    functions = {plain: load_function_cached(plain) for plain in located}
    with in_plugin_cwd():
        catalog = load_catalog(sources, tuple(plain.name for plain in plain_functions))
    preference, notes = request.preference, list(catalog.notes)
    if preference.backend in BACKENDS:
        # This comes after loading the user's code, which may set CUDA_VISIBLE_DEVICES.
        backend_class(preference.backend).start_opening(preference.device)
    inputs, settings = request.inputs, request.settings
    for plain, function in functions.items():
        # Only a default can be an object here, and its numbers become parameters, as in `run`.
        flat = flatten_call(plain.name, function, inputs, settings)
        if inspect.isfunction(function) and not (plain.is_stage or flat.holds_arrays):
            functions[plain], inputs, settings = flat.function, flat.args, flat.kwargs
    user = UserArguments(
        inputs,
        settings,
        nodata=request.nodata,
        per_file=names_a_folder(request.out),
    )
    dispatcher = plan_apply(
        catalog, request.operation, functions, user, preference, request.tolerance, notes
    )
    plan = dispatcher.plan.truncated(request.max_calls) if request.max_calls else dispatcher.plan
    writer = OutputWriter(plan, request.out, request.overwrite, request.protected_files)

    for line in dispatcher.first_choice.describe():
        progress.print_line(f"Using {line}")
    engine = ApplyEngine(plan, dispatcher, progress, writer.folder or writer.path.parent)
    if not functions:
        progress.print_line("Verified on small cases")
    if header_parameters := plan.describe_header_parameters():
        progress.print_line(f"With {', '.join(header_parameters)}")
    early_notes, early_count = merge_notes(notes), len(notes)
    for note in early_notes:
        progress.print_line(f"Note: {note}")

    frames = ResultFrames(plan, progress)
    start = time.perf_counter()
    try:
        write_results(engine, frames, writer)
    finally:
        source_notes = [note for source in plan.sources for note in source.notes]
        for note in merge_notes([*notes[early_count:], *source_notes, *frames.notes]):
            if note not in early_notes:
                progress.print_line(f"Note: {note}")
    if engine.has_checked_user_data:
        progress.print_line("Verified on your data: the first result for each shape and dtype")
    progress.print_line(frames.summary(writer.path, time.perf_counter() - start))
    return dispatcher.plan.call_count


def write_results(engine: ApplyEngine, frames: ResultFrames, writer: OutputWriter) -> None:
    """Run the engine, and write its results on another thread while it goes on."""

    def write(chunks: Iterator[ResultChunk | None]) -> None:
        frames.read_from(chunks)
        writer.write(frames)

    with closing(engine.result_chunks()) as chunks:
        if plugin_changed_cwd():  # A relative path would then mean two things in the two threads.
            write(chunks)
        else:
            consume_in_thread(write, chunks)
