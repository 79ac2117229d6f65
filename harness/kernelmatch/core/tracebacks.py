"""Turns an exception in a plug-in into a short message with the user's own lines and no paths."""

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
"""The name of the global list in which a plug-in file keeps its definitions."""

_ABSOLUTE_FOLDER = re.compile(r"""(?<![\w.:/\\)\]])(?:[A-Za-z]:)?(?:[/\\][^\s/\\:"'<>|*]+)+[/\\]""")
_QUOTED_FOLDER = re.compile(r"""(?<!\w)(["'])(?:(?!\1|://).)*[/\\]([^"'/\\\n]+\.[A-Za-z]\w*\1)""")
_RELATIVE_FOLDER = re.compile(r"(?<![\w.:/\\~-])(?:[\w.~-]+[/\\])+(?=[\w.-]+\.[A-Za-z])")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Numba shows a location like this. The lines that it quotes there may lie outside the function.
_QUOTED_SOURCE = re.compile(r'^(File ".*", line \d+:)\n(?:.*\n){1,4}? *\^$', re.MULTILINE)
_MAX_HEADLINE_LENGTH, _MAX_SUMMARY_LENGTH = 300, 900


def without_paths(text: str) -> str:
    """Remove the folders from file names, because run files get shared and paths name people.

    Colour codes go too, and so does any source that a compiler has quoted from around a line.
    """
    text = _QUOTED_SOURCE.sub(r"\1", _COLOUR.sub("", text))
    text = _ABSOLUTE_FOLDER.sub("", _QUOTED_FOLDER.sub(r"\1\2", text))
    return _RELATIVE_FOLDER.sub(lambda match: "" if _is_folder(match[0]) else match[0], text)


def _is_folder(text: str) -> bool:
    """Without quotes, only the disk tells `data/a.npy` from the division `x/y.size`."""
    return text.startswith(("./", "../")) or os.path.isdir(text)  # noqa: PTH112 (Path may raise)


def describe_error(error: BaseException) -> tuple[str, str]:
    """Return one line with the cause and location, and the detail: the user's lines and any log."""
    locations = [
        (Path(frame.filename).name, frame.lineno, _failing_code(frame))
        for frame in _user_frames(error)
    ]
    message = str(error).strip()
    if isinstance(error, SyntaxError) and error.filename:
        code = _without_comment(error.text or "")
        locations.append((Path(error.filename).name, error.lineno, code))
        message = error.msg
    message = without_paths(message)
    headline = _headline(message)

    summary = f"{type(error).__name__}: {headline}".rstrip(": ")
    if locations:
        file_name, line_number, _ = locations[-1]
        summary += f" ({file_name}, line {line_number})"
    if notes := getattr(error, "__notes__", None):
        summary += f"; {notes[-1]}"

    detail = [f"{name}, line {number}: {code}" for name, number, code in locations[-5:]]
    if message != headline:
        detail.append(message)
    return summary[:_MAX_SUMMARY_LENGTH], "\n".join(detail)


def _user_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """Return the frames of the traceback that are in a plug-in or in other code of the user's."""
    summaries = traceback.extract_tb(error.__traceback__)
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return [
        summary
        for summary, frame in zip(summaries, frames, strict=False)
        if DEFINITIONS_GLOBAL in frame.f_globals or _is_user_file(summary.filename)
    ]


def _headline(message: str) -> str:
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    # A compiler's first line says only that it failed. Its first error says why.
    error_lines = [line for line in lines if re.search(r"\berror\b[^:]{0,12}:", line)]
    return (error_lines or lines or [""])[0][:_MAX_HEADLINE_LENGTH]


def _failing_code(frame: traceback.FrameSummary) -> str:
    """Return the source that a frame was running, which a run file will store."""
    line = linecache.getline(frame.filename, frame.lineno or 0)
    if frame.name.startswith("<"):  # Outside a `def`, the rest of the line may be unrelated code.
        end = frame.end_colno if frame.end_lineno == frame.lineno else None
        line = line.encode()[frame.colno : end].decode(errors="replace")
    return _without_comment(line)


def _without_comment(line: str) -> str:
    with suppress(tokenize.TokenError, SyntaxError):  # The statement goes on in the next line.
        for token in tokenize.generate_tokens(io.StringIO(line.strip()).readline):
            if token.type == tokenize.COMMENT:
                return line.strip()[: token.start[1]].rstrip()
    return line.strip()


def _is_user_file(filename: str) -> bool:
    if filename.startswith(("<frozen", "<generated")) or filename.endswith((".pyx", ".pxi")):
        return False
    path = Path(filename).resolve()
    return not any(path.is_relative_to(folder) for folder in _library_folders())


@cache
def _library_folders() -> list[Path]:
    """Return the folders of the harness, the standard library and installed packages."""
    folders = [Path(entry).resolve() for entry in sys.path]
    installed = [folder for folder in folders if any(folder.glob("*.dist-info"))]
    return [
        Path(__file__).resolve().parents[1],
        Path(sysconfig.get_path("stdlib")).resolve(),
        *installed,
    ]
