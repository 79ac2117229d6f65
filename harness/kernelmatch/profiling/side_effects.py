"""Recognises the side effects that Python's audit events show, and the code that caused them."""

import os
from collections.abc import Container
from types import FrameType
from typing import Any

from kernelmatch.profiling.code_origins import is_within, library_module_of

WROTE, READ, DREW = "wrote a file", "read a file", "drew a plot or a window"
_NETWORK, _PROCESS = "used the network", "started a process"
_EFFECTS_BY_EVENT = {
    **dict.fromkeys(("os.remove", "os.rename", "os.mkdir", "os.rmdir", "os.truncate"), WROTE),
    **dict.fromkeys(("os.link", "os.symlink", "os.chmod", "os.chown", "os.utime"), WROTE),
    **dict.fromkeys(("os.setxattr", "os.removexattr", "sqlite3.connect", "syslog.syslog"), WROTE),
    **dict.fromkeys(("socket.connect", "socket.bind", "socket.sendto", "socket.sendmsg"), _NETWORK),
    **dict.fromkeys(("socket.getaddrinfo", "socket.gethostbyname", "urllib.Request"), _NETWORK),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"), _PROCESS),
    **dict.fromkeys(("os.fork", "os.forkpty", "os.spawn", "webbrowser.open"), _PROCESS),
    "_posixsubprocess.fork_exec": _PROCESS,
    **dict.fromkeys(("os.kill", "os.killpg"), "sent a signal"),
    "builtins.input": "asked for input",
}
AUDITED_EVENTS = frozenset({"open", *_EFFECTS_BY_EVENT})
_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/etc/", "/usr/share/")
_IMPORTERS_AND_COMPILERS = (
    *("importlib", "linecache", "numba", "llvmlite"),
    *("cupy", "cuda", "torch", "jax", "pycuda", "pyopencl", "pytools"),
)
"""These run compilers, and read and write code. The user's function did not ask for that."""


def side_effect_of(event: str, args: tuple[Any, ...]) -> str:
    """Return what an audit event does outside the process, or "" if that is nothing."""
    if event != "open":
        return _EFFECTS_BY_EVENT.get(event, "")
    path, _, flags = args
    if flags & _WRITING_FLAGS:
        return WROTE if not isinstance(path, int) else "wrote to a file or to a process"
    name = os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
    return "" if library_module_of(name) or name.startswith(_SYSTEM_FOLDERS) else READ


def responsible_frame(frame: FrameType | None, user_files: Container[str]) -> FrameType | None:
    """Return the innermost frame of the user's, unless an import or a compiler is at work in it."""
    while frame and frame.f_code.co_filename not in user_files:
        if is_within(library_module_of(frame.f_code.co_filename), _IMPORTERS_AND_COMPILERS):
            return None
        frame = frame.f_back
    return frame
