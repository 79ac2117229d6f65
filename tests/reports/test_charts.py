"""The charts are legible, and show what the runs have times for."""

import io
from itertools import combinations
from xml.etree import ElementTree

import matplotlib
import pytest
from awkward_runs import FORMULA, marked_up_run, partial_runs
from made_up_runs import GPU, chain_run, modelled_run
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.text import Text
from PIL import Image

from kernelmatch.core.libraries import BACKENDS
from kernelmatch.reports.charts import report_charts
from kernelmatch.reports.machines import group_by_machine

PARTIAL_RUNS = partial_runs()


def texts_in(chart):
    return [text.strip() for text in ElementTree.fromstring(chart.svg).itertext()]


@pytest.fixture
def check_labels(monkeypatch):
    """Draw a report's charts, failing on text that overlaps other text or leaves the figure."""
    drawn, draw_text = [], Text.draw

    def record(text, renderer):
        if text.get_visible() and text.get_text():
            drawn.append((text.get_text(), text.get_window_extent(renderer).padded(-0.5)))
        draw_text(text, renderer)

    def check(figure):
        drawn.clear()
        FigureCanvasAgg(figure).draw()
        assert len(drawn) > 3
        for text, box in drawn:
            assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), text
        for (one, box), (other, neighbour) in combinations(drawn, 2):
            assert not box.overlaps(neighbour), (drawn[-1][0], one, other)
        return b""

    monkeypatch.setattr(Text, "draw", record)
    monkeypatch.setattr(report_charts, "to_png", check)
    monkeypatch.setattr(report_charts, "to_svg", lambda figure: "")
    return lambda *runs: [chart.name for chart in report_charts.draw_charts(group_by_machine(runs))]


@pytest.mark.slow
def test_no_labels_overlap_at_the_extremes_of_the_suite(check_labels):
    extremes = {"operations": ("stack_median", "most_saturated")}
    days = [modelled_run(created=f"2026-01-{d:02}T09:00:00Z", **extremes) for d in range(1, 12)]
    kinds = ("speedup", "sizes", "history", "transfer", "ceiling", "first-call")
    assert check_labels(*days, modelled_run("sweep", **extremes)) == [
        "overview",
        *(f"{operation}-{kind}" for operation in extremes["operations"] for kind in kinds),
    ]


def test_a_chain_has_a_chart_of_its_job_under_a_safe_name(check_labels):
    assert "calibrate-stack_clipped-log10-job" in check_labels(chain_run())


def test_long_names_are_cut_to_fit(check_labels):
    assert len(check_labels(marked_up_run())) == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("only kernel", "speedup sizes ceiling"),
        ("only roundtrip_fresh", "speedup sizes"),
        ("only upload", ""),
        ("only first_call", "first-call"),
        ("only numpy", "speedup sizes ceiling first-call"),
        ("only cupy", "speedup sizes transfer ceiling first-call"),
        ("verify", ""),
        ("all wrong", ""),
    ],
)
def test_a_partial_run_gets_the_charts_that_it_has_times_for(check_labels, name, kinds):
    assert check_labels(PARTIAL_RUNS[name]) == [f"log10-{kind}" for kind in kinds.split()]


@pytest.mark.slow
def test_charts_name_the_device_mark_the_break_even_and_keep_the_colours():
    charts = report_charts.draw_charts(
        group_by_machine([modelled_run("sweep", operations=["log10"])])
    )
    assert all(any(GPU in text for text in texts_in(chart)) for chart in charts)
    speedup, sizes, *_ = charts
    assert "1024x1024 and 2048x2048" in texts_in(sizes)
    image = Image.open(io.BytesIO(speedup.png)).convert("RGB")
    assert image.getpixel((0, 0)) == (255, 255, 255)
    fills = [colour for count, colour in image.getcolors() if count > 2000]
    for library in ("cupy", "pycuda", "pyopencl", "numba-cuda"):
        assert BACKENDS[library].colour in speedup.svg and BACKENDS[library].colour in sizes.svg
        wanted = [255 * part for part in to_rgb(BACKENDS[library].colour)]
        assert any(list(fill) == pytest.approx(wanted, abs=6) for fill in fills)


def test_text_stays_text_whatever_the_users_matplotlib_settings():
    with matplotlib.rc_context({"text.usetex": True}):
        speedup, *_ = report_charts.draw_charts(group_by_machine([marked_up_run()]))
        assert matplotlib.rcParams["text.usetex"]
    assert f"cupy/{FORMULA}" in texts_in(speedup)
    assert speedup.name == "script-alert-1-script-speedup"
