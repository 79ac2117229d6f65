"""Turning an exception in a plug-in into the user's own line and the compiler's own log."""

import io
import linecache
import os
import re
import sys
import sysconfig
import tokenize
import traceback
from contextlib import suppress
from functools import cache
from pathlib import Path

DEFINITIONS_GLOBAL = "__kernelmatch_definitions__"
"""The global in which a plug-in file keeps its definitions."""
_ABSOLUTE_FOLDER = re.compile(r"""(?<![\w.:/\\)\]])(?:[A-Za-z]:)?(?:[/\\][^\s/\\:"'<>|*]+)+[/\\]""")
_QUOTED_FOLDER = re.compile(r"""(?<!\w)(["'])(?:(?!\1|://).)*[/\\]([^"'/\\\n]+\.[A-Za-z]\w*\1)""")
_RELATIVE_FOLDER = re.compile(r"(?<![\w.:/\\~-])(?:[\w.~-]+[/\\])+(?=[\w.-]+\.[A-Za-z])")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_QUOTED_SOURCE = re.compile(r'^(File ".*", line \d+:)\n(?:.*\n){1,4}? *\^$', re.MULTILINE)
"""How Numba shows a place. The lines that it quotes there may lie outside the function."""
_SUMMARY_LENGTH = 300


def without_paths(text: str) -> str:
    """Keep file names and drop their folders: run files get shared, and paths name people.

    Source that a compiler has quoted from around a line goes for the same reason.
    """
    text = _QUOTED_SOURCE.sub(r"\1", _COLOUR.sub("", text))
    text = _ABSOLUTE_FOLDER.sub("", _QUOTED_FOLDER.sub(r"\1\2", text))
    return _RELATIVE_FOLDER.sub(lambda found: "" if _is_folder(found[0]) else found[0], text)


def _is_folder(text: str) -> bool:
    """Without quotes, only the disk tells `data/a.npy` from the division `x/y.size`."""
    return text.startswith(("./", "../")) or os.path.isdir(text)  # noqa: PTH112 (Path may raise)


def describe_error(error: BaseException) -> tuple[str, str]:
    """One line with the cause and the place, and the detail: the user's lines and any log."""
    trace = error.__traceback__
    frames = [
        summary
        for summary, (frame, _) in zip(
            traceback.extract_tb(trace), traceback.walk_tb(trace), strict=False
        )
        if _is_users(summary.filename, defines_plugins=DEFINITIONS_GLOBAL in frame.f_globals)
    ]
    places = [(Path(f.filename).name, f.lineno, _running_code(f)) for f in frames]
    message = str(error).strip()
    if isinstance(error, SyntaxError) and error.filename:
        places.append((Path(error.filename).name, error.lineno, _without_comment(error.text or "")))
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


def _running_code(frame: traceback.FrameSummary) -> str:
    """A run file stores it, and outside a `def` the rest of its line may be unrelated code."""
    line = linecache.getline(frame.filename, frame.lineno or 0)
    if frame.name.startswith("<"):
        end = frame.end_colno if frame.end_lineno == frame.lineno else None
        line = line.encode()[frame.colno : end].decode(errors="replace")
    return _without_comment(line)


def _without_comment(line: str) -> str:
    with suppress(tokenize.TokenError, SyntaxError):  # The statement goes on in the next line.
        for token in tokenize.generate_tokens(io.StringIO(line.strip()).readline):
            if token.type == tokenize.COMMENT:
                return line.strip()[: token.start[1]].rstrip()
    return line.strip()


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
