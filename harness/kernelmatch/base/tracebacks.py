"""Turning an exception in a plug-in into the user's own line and the compiler's own log."""

import re
import sys
import sysconfig
import traceback
from functools import cache
from pathlib import Path

SHADOWED = "__kernelmatch_definitions__"
"""The global in which a plug-in file keeps its definitions."""
_ABSOLUTE_FOLDER = re.compile(r"""(?<![\w.:/\\)\]])(?:[A-Za-z]:)?(?:[/\\][^\s/\\:"'<>|*]+)+[/\\]""")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_SUMMARY_LENGTH = 300


def without_paths(text: str) -> str:
    """Keep file names and drop their folders: run files get shared, and paths name people."""
    return _ABSOLUTE_FOLDER.sub("", _COLOUR.sub("", text))


def describe_error(error: BaseException) -> tuple[str, str]:
    """One line with the cause and the place, and the detail: the user's lines and any log."""
    trace = error.__traceback__
    frames = [
        summary
        for summary, (frame, _) in zip(
            traceback.extract_tb(trace), traceback.walk_tb(trace), strict=False
        )
        if _is_users(summary.filename, defines_plugins=SHADOWED in frame.f_globals)
    ]
    places = [(Path(f.filename).name, f.lineno, f.line or "") for f in frames]
    message = str(error).strip()
    if isinstance(error, SyntaxError) and error.filename:
        places.append((Path(error.filename).name, error.lineno, (error.text or "").strip()))
        message = error.msg
    message = without_paths(message)
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    # A compiler's first line says only that it failed; its first error says why.
    telling = [line for line in lines if re.search(r"\berror\b[^:]{0,12}:", line)]
    headline = (telling or lines or [""])[0][:_SUMMARY_LENGTH]
    summary = f"{type(error).__name__}: {headline}".rstrip(": ")
    if places:
        summary += f" ({places[-1][0]}, line {places[-1][1]})"
    summary = "; ".join([summary, *getattr(error, "__notes__", ())[-1:]])[: 3 * _SUMMARY_LENGTH]
    detail = [f"{name}, line {number}: {text}" for name, number, text in places[-5:]]
    if message != headline:
        detail.append(message)
    return summary, "\n".join(detail)


def _is_users(filename: str, defines_plugins: bool) -> bool:
    if defines_plugins:
        return True
    if filename.startswith(("<frozen", "<generated")) or filename.endswith((".pyx", ".pxi")):
        return False
    path = Path(filename).resolve()
    return not any(path.is_relative_to(folder) for folder in _library_folders())


@cache
def _library_folders() -> list[Path]:
    """Ours, the standard library, and wherever packages are installed."""
    folders = [Path(each).resolve() for each in sys.path]
    installed = [folder for folder in folders if any(folder.glob("*.dist-info"))]
    return [
        Path(__file__).resolve().parents[1],
        Path(sysconfig.get_path("stdlib")).resolve(),
        *installed,
    ]
