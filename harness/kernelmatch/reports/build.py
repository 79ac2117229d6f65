"""Writes a whole report: the page, the summary, the CSV file and the charts."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.reports.charts.report_charts import draw_charts
from kernelmatch.reports.machines import group_by_machine
from kernelmatch.reports.markdown import render_markdown
from kernelmatch.reports.output_folder import check_folder, write_files
from kernelmatch.reports.page.render import render_page
from kernelmatch.reports.verdict.build import build_verdicts
from kernelmatch.results.csv_rows import write_csv
from kernelmatch.results.records import RunRecord


def write_report(runs: Sequence[RunRecord], folder: Path) -> Path:
    """Write index.html, summary.md, results.csv and charts/, and return index.html's path."""
    if not runs:
        raise KernelmatchError("there is no run to report on; give at least one run file")
    check_folder(folder)
    machines = group_by_machine(runs)
    verdicts = {machine: build_verdicts(machine) for machine in machines}
    charts = draw_charts(machines)
    csv_text = io.StringIO()
    write_csv([run for machine in machines for run in machine.runs], csv_text)

    files = {f"charts/{chart.name}.png": chart.png for chart in charts}
    texts = {f"charts/{chart.name}.svg": chart.svg for chart in charts} | {
        "results.csv": csv_text.getvalue(),
        "summary.md": render_markdown(verdicts),
        "index.html": render_page(verdicts, charts),
    }
    files |= {name: text.encode("utf-8", "backslashreplace") for name, text in texts.items()}
    write_files(folder, files)
    return folder / "index.html"
