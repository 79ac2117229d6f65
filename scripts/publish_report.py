"""Rebuilds reports/published from the H100's runs: the page, its summary, and the docs' charts.

The page embeds every chart, so the other hundred files of a report are not kept.
"""

import re
import shutil
import tempfile
from pathlib import Path

import kernelmatch as km
from kernelmatch.reports.build import write_report

ROOT = Path(__file__).resolve().parents[1]
PUBLISHED = ROOT / "reports/published"


def charts_in_the_docs() -> set[str]:
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    return set(re.findall(r"reports/published/(charts/[\w.-]+\.png)", text))


def without_downloads(page: str) -> str:
    """Return the page without its links to files that are not published."""
    page = re.sub(r' ?<a href="charts/[^"]+">\w+</a>', "", page)
    csv = "the results.csv that <code>kernelmatch report</code> writes"
    return page.replace('<a href="results.csv">results.csv</a>', csv)


def main() -> None:
    runs = [km.load(path) for path in sorted(ROOT.glob("results/published/h100-*.json"))]
    with tempfile.TemporaryDirectory() as scratch:
        page = write_report(runs, Path(scratch))
        files = {
            name: Path(scratch, name).read_bytes() for name in ("summary.md", *charts_in_the_docs())
        }
        files[page.name] = without_downloads(page.read_text(encoding="utf-8")).encode()
    shutil.rmtree(PUBLISHED)
    for name, content in files.items():
        (PUBLISHED / name).parent.mkdir(parents=True, exist_ok=True)
        (PUBLISHED / name).write_bytes(content)
    print(PUBLISHED / page.name)


if __name__ == "__main__":
    main()
