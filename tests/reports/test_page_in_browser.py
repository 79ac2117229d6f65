"""index.html works in Chromium, offline and away from the rest of its folder."""

import shutil
from pathlib import Path

import pytest
from awkward_runs import CLOSER, SCRIPT, marked_up_run
from made_up_runs import modelled_run

from kernelmatch.reports.build import write_report

pytestmark = pytest.mark.slow

playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright (the test extra)")


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        names = ("chromium", "chromium-browser", "google-chrome")
        path = next(filter(None, map(shutil.which, names)), driver.chromium.executable_path)
        if not Path(path).exists():
            pytest.skip("needs Chromium: install it, or run `playwright install chromium`")
        with driver.chromium.launch(executable_path=path) as browser:
            yield browser


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    runs = [modelled_run("sweep", operations=["log10"]), marked_up_run()]
    index = write_report(runs, tmp_path_factory.mktemp("report"))
    return Path(shutil.copy(index, tmp_path_factory.mktemp("alone"))).as_uri()


@pytest.fixture
def page(browser, address):
    """Any console message, error, dialog or request fails the test that uses this."""
    events = []
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        for kind in ("console", "pageerror"):
            page.on(kind, lambda event: events.append(str(event)))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: events.append(request.url))
        page.goto(address)
        yield page
    assert [event for event in events if not event.startswith("data:")] == [address]


def test_every_chart_and_picture_is_in_the_page(page):
    widths = page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth)")
    assert len(widths) == 9 and min(widths) > 0
    captions = page.locator(".problem figcaption").all_inner_texts()
    assert captions == ["Reference result", "pycuda/=1+1", "Where it differs"]
    assert page.eval_on_selector(".problem use", "use => use.getBBox().width") == 160


def test_sorting_goes_by_value_and_keeps_empty_cells_last(page):
    table = page.locator("table.entries").first

    def sorted_by(heading):
        button = table.get_by_role("button", name=heading)
        button.click()
        number = button.evaluate("button => button.parentElement.cellIndex") + 1
        return table.locator(f"td:nth-child({number})").all_inner_texts()

    units = {"µs": 1e-6, "ms": 1e-3}
    for descending in (False, True):
        times = [float(text[:-3]) * units[text[-2:]] for text in sorted_by("without transfer")]
        assert len(times) == 13 and times == sorted(times, reverse=descending)
    for _ in range(2):
        assert [bool(text) for text in sorted_by("upload")] == [True] * 9 + [False] * 4
    names = sorted_by("implementation")
    assert names == sorted(names)


def test_the_length_of_an_implementation_leads_to_its_source(page):
    source = page.get_by_text("def library(device):  # log10, cupy")
    assert not source.is_visible()
    page.locator("table.entries tr", has_text="cupy/library").get_by_role("link").click()
    assert source.is_visible()


def test_text_stays_text(page):
    assert SCRIPT in page.locator("h2").all_inner_texts()
    assert CLOSER in page.locator(".problem").inner_text()
    assert page.locator("script").count() == 1


def test_nothing_sticks_out_on_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.eval_on_selector_all("details", "all => all.forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
