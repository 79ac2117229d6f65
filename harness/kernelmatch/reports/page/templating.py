"""Sets up Jinja, with the filters and functions that the templates may use."""

from __future__ import annotations

from functools import cache
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from kernelmatch.core.scopes import scope_named
from kernelmatch.core.text import pluralise, printable
from kernelmatch.core.units import format_bytes, format_size, format_three_digits
from kernelmatch.reports import breakeven, rivals, searches, tables, untimed, wording
from kernelmatch.results.records import Timing
from kernelmatch.results.statistics import summarise


def render_template(name: str, **variables: object) -> str:
    """Render a file in templates/. Every value is escaped, since it may be the user's text."""
    return _environment().get_template(name).render(variables)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_make_printable,
    )
    environment.filters |= {
        "bytes": format_bytes,
        "shape": format_size,
        "date": wording.format_run_date,
        "pluralise": pluralise,
        "svg_data_url": _svg_data_url,
        "data_rate": _format_data_rate,
        "wrap_between_stages": _wrap_between_stages,
    }
    environment.globals |= {
        "breakeven": breakeven,
        "rivals": rivals,
        "searches": searches,
        "tables": tables,
        "untimed": untimed,
        "wording": wording,
        "scope_named": scope_named,
    }
    return environment


def _make_printable(value: object) -> object:
    # Markup is a subclass of str, and would lose its mark of being safe.
    return printable(value) if type(value) is str else value


def _wrap_between_stages(name: str) -> Markup:
    """Let the browser break a chain's long name after each plus sign."""
    return Markup("+<wbr>").join(printable(name).split("+"))


def _svg_data_url(svg: str) -> Markup:
    """Encode an SVG for a single-quoted attribute. This is a third smaller than base64."""
    return Markup("data:image/svg+xml," + quote(svg, safe=' "=/:;,()*{}<>'))


def _format_data_rate(timing: Timing, nbytes: int) -> str:
    return f"{format_three_digits(nbytes / summarise(timing.samples).median / 1e9)} GB/s"
