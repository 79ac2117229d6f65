"""The previews on the page. Each is embedded once, however often it is shown."""

from __future__ import annotations

import base64
import io
from dataclasses import dataclass

from PIL import Image

from kernelmatch.core.scopes import (
    WITHOUT_TRANSFER,
)
from kernelmatch.reports.ranking import rank
from kernelmatch.reports.summaries import WorkloadSummary
from kernelmatch.reports.untimed import UntimedCases
from kernelmatch.results.records import Case, RunRecord, Workload

LARGEST_PIXELS = 1024 * 1024


@dataclass(frozen=True)
class EmbeddedPng:
    number: int
    width: int
    height: int
    base64: str


@dataclass(frozen=True)
class CaptionedPreview:
    caption: str
    picture: EmbeddedPng | None
    text: str = ""


class PreviewStore:
    def __init__(self) -> None:
        self._pictures: dict[str, EmbeddedPng | None] = {}

    @property
    def pictures(self) -> list[EmbeddedPng]:
        return [picture for picture in self._pictures.values() if picture]

    def of_contest(self, contest: WorkloadSummary) -> list[CaptionedPreview]:
        """The input, the reference, and the result of the fastest implementation that kept one."""
        ranking = rank(contest, *WITHOUT_TRANSFER)
        cases = [entry.case for entry in (ranking.entries if ranking else contest.entries)]
        shown = next((case for case in cases if case.result_picture or case.result_text), None)
        return self._frames(contest.run, contest.workload, shown)

    def of_problem(self, problem: UntimedCases) -> list[CaptionedPreview]:
        case, run = problem.case, problem.run
        if not (case.result_picture or case.result_text or case.difference_picture):
            return []
        workload = next(each for each in run.workloads if each.id == case.workload_id)
        return self._frames(run, workload, case)

    def _frames(
        self, run: RunRecord, workload: Workload, case: Case | None
    ) -> list[CaptionedPreview]:
        wanted = [
            ("Input", workload.input_picture, ""),
            ("Reference result", workload.reference_picture, workload.reference_text),
        ]
        if case:
            wanted += [
                (case.id.short_name, case.result_picture, case.result_text),
                ("Where it differs", case.difference_picture, ""),
            ]
        frames = [
            CaptionedPreview(name, self._add(run.pictures.get(key)), text)
            for name, key, text in wanted
        ]
        return [frame for frame in frames if frame.picture or frame.text]

    def _add(self, encoded: str | None) -> EmbeddedPng | None:
        if encoded and encoded not in self._pictures:
            self._pictures[encoded] = _checked(encoded, len(self._pictures))
        return self._pictures.get(encoded or "")


def _checked(encoded: str, number: int) -> EmbeddedPng | None:
    """A run file is input like any other: what is not a small PNG stays off the page."""
    try:
        data = base64.b64decode(encoded, validate=True)
        width, height = Image.open(io.BytesIO(data), formats=["PNG"]).size
    except (ValueError, OSError, Image.DecompressionBombError):
        return None
    return EmbeddedPng(number, width, height, encoded) if width * height <= LARGEST_PIXELS else None
