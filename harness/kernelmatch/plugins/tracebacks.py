"""Turning an exception in a plug-in into the user's own line and the compiler's own log."""

from __future__ import annotations

import re
import sysconfig
import traceback
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
_LIBRARY_FOLDERS = {Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib")}
_ABSOLUTE_FOLDER = re.compile(r"""(?<![\w.:/\\)\]])(?:[A-Za-z]:)?(?:[/\\][^\s/\\:"'<>|*]+)+[/\\]""")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_SUMMARY_LENGTH = 300


def without_paths(text: str) -> str:
    """Keep file names and drop their folders: run files get shared, and paths name people."""
    return _ABSOLUTE_FOLDER.sub("", _COLOUR.sub("", text))


def describe_error(error: BaseException) -> tuple[str, str]:
    """One line with the cause and the place, and the detail: the user's lines and any log."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if _is_users(f.filename)]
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
    detail = [f"{name}, line {number}: {text}" for name, number, text in places[-5:]]
    if message != headline:
        detail.append(message)
    return summary, "\n".join(detail)


def _is_users(filename: str) -> bool:
    if filename.startswith("<frozen") or filename.endswith((".pyx", ".pxi")):
        return False
    path = Path(filename).resolve()
    if path.is_relative_to(_PACKAGE):
        return path.is_relative_to(_PACKAGE / "bundled")
    in_library = any(path.is_relative_to(folder) for folder in _LIBRARY_FOLDERS)
    return not in_library and "site-packages" not in path.parts
