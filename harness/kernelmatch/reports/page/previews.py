"""Collects the previews of inputs and results that the page shows."""

from __future__ import annotations

import base64
import io
from dataclasses import dataclass

from PIL import Image

from kernelmatch.core.scopes import WITHOUT_TRANSFER
from kernelmatch.reports.ranking import rank
from kernelmatch.reports.summaries import WorkloadSummary
from kernelmatch.reports.untimed import UntimedCases
from kernelmatch.results.records import Case, RunRecord, Workload

MAX_PIXELS = 1024 * 1024


@dataclass(frozen=True)
class EmbeddedPng:
    """This is a picture that the page holds once, and refers to by its number."""

    number: int
    width: int
    height: int
    base64: str


@dataclass(frozen=True)
class CaptionedPreview:
    """This is one preview as it is shown: a picture or else text, with its caption."""

    caption: str
    picture: EmbeddedPng | None
    text: str = ""


class PreviewStore:
    """This hands previews to the template, and keeps each picture once however often it is used."""

    def __init__(self) -> None:
        self._by_base64: dict[str, EmbeddedPng | None] = {}

    @property
    def pictures(self) -> list[EmbeddedPng]:
        """The pictures that have been handed out so far."""
        return [picture for picture in self._by_base64.values() if picture]

    def for_workload(self, summary: WorkloadSummary) -> list[CaptionedPreview]:
        """Return the input, the reference, and the result of the fastest case that kept one."""
        ranking = rank(summary, *WITHOUT_TRANSFER)
        cases = [entry.case for entry in (ranking.entries if ranking else summary.entries)]
        shown = next((case for case in cases if case.result_picture or case.result_text), None)
        return self._previews(summary.run, summary.workload, shown)

    def for_untimed(self, group: UntimedCases) -> list[CaptionedPreview]:
        """Return the input, the reference, a wrong result, and a map of where it differs."""
        case, run = group.case, group.run
        if not (case.result_picture or case.result_text or case.difference_picture):
            return []
        workload = next(workload for workload in run.workloads if workload.id == case.workload_id)
        return self._previews(run, workload, case)

    def _previews(
        self, run: RunRecord, workload: Workload, case: Case | None
    ) -> list[CaptionedPreview]:
        def preview(caption: str, picture_key: str, text: str = "") -> CaptionedPreview:
            return CaptionedPreview(caption, self._embed(run.pictures.get(picture_key)), text)

        previews = [
            preview("Input", workload.input_picture),
            preview("Reference result", workload.reference_picture, workload.reference_text),
        ]
        if case:
            previews.append(preview(case.id.short_name, case.result_picture, case.result_text))
            previews.append(preview("Where it differs", case.difference_picture))
        return [shown for shown in previews if shown.picture or shown.text]

    def _embed(self, encoded: str | None) -> EmbeddedPng | None:
        if not encoded:
            return None
        if encoded not in self._by_base64:
            self._by_base64[encoded] = _parse_png(encoded, number=len(self._by_base64))
        return self._by_base64[encoded]


def _parse_png(encoded: str, number: int) -> EmbeddedPng | None:
    """Return None for anything but a small PNG, since a run file may come from anywhere."""
    try:
        data = base64.b64decode(encoded, validate=True)
        width, height = Image.open(io.BytesIO(data), formats=["PNG"]).size
    except (ValueError, OSError, Image.DecompressionBombError):
        return None
    return EmbeddedPng(number, width, height, encoded) if width * height <= MAX_PIXELS else None
