"""Reports the main thread's calls to a listener, without changing any function or its code."""

import sys
from _thread import get_ident
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, Protocol

from kernelmatch.profiling.code_origins import library_module_of


class CallListener(Protocol):
    """What `watch_calls` reports to."""

    ignored_files: set[str]
    """It adds those of which it wants to hear no more, which spares most calls of `on_call`."""

    def on_call(self, frame: FrameType) -> bool:
        """Return whether it wants to hear of this code's returns and later calls."""

    def on_return(self, frame: FrameType) -> None: ...


if sys.version_info >= (3, 12):

    def watch_calls(listener: CallListener) -> Callable[[], None]:
        """Return the function that ends it. Code that is not watched runs at full speed."""
        monitoring, thread, watched = sys.monitoring, get_ident(), set[int]()
        events = monitoring.events
        # The two highest have no reserved use, and so leave cProfile's free for the script.
        tool = next(number for number in (4, 3) if monitoring.get_tool(number) is None)

        def on_start(code: CodeType, _offset: int) -> object:
            if code.co_filename in listener.ignored_files:
                return monitoring.DISABLE
            if get_ident() != thread:
                return None
            if not listener.on_call(sys._getframe(1)):
                return monitoring.DISABLE
            if id(code) not in watched:
                watched.add(id(code))
                monitoring.set_local_events(tool, code, events.PY_RETURN)
            return None

        def on_end(code: CodeType, _offset: int, _value: object) -> None:
            if id(code) in watched:
                listener.on_return(sys._getframe(1))

        monitoring.use_tool_id(tool, "kernelmatch")
        monitoring.register_callback(tool, events.PY_START, on_start)
        monitoring.register_callback(tool, events.PY_RETURN, on_end)
        monitoring.register_callback(tool, events.PY_UNWIND, on_end)
        monitoring.set_events(tool, events.PY_START | events.PY_UNWIND)
        return lambda: monitoring.set_events(tool, events.NO_EVENTS)

else:

    def watch_calls(listener: CallListener) -> Callable[[], None]:
        """Return the function that ends it. Until then, Python runs slowly outside imports."""
        ignored_files, imports = listener.ignored_files, _watch_imports()

        def on_start(frame: FrameType, _event: str, _arg: Any) -> Any:
            code = frame.f_code
            if code.co_filename in ignored_files:
                return None
            if imports and code.co_name == "<module>" and library_module_of(code.co_filename):
                sys.settrace(None)
                return None
            if not listener.on_call(frame):
                return None
            frame.f_trace_lines = False
            return on_end

        def on_end(frame: FrameType, event: str, _arg: Any) -> Any:
            if event == "return":
                listener.on_return(frame)
            return on_end

        sys.settrace(on_start)
        return lambda: sys.settrace(None)

    def _watch_imports() -> list[str]:
        """Return the main thread's imports in progress. Each ends with the tracer it began with.

        Tracing would triple their time, and nothing public tells when an import has ended.
        """
        bootstrap: Any = sys.modules["_frozen_importlib"]
        original, thread, imports = bootstrap._find_and_load, get_ident(), list[str]()

        def find_and_load(name: str, *args: Any) -> Any:
            if get_ident() != thread:
                return original(name, *args)
            tracer = sys.gettrace()
            imports.append(name)
            try:
                return original(name, *args)
            finally:
                imports.pop()
                if tracer:
                    sys.settrace(tracer)

        # Under this file name, tracebacks and warnings skip its frames.
        file = original.__code__.co_filename
        find_and_load.__code__ = find_and_load.__code__.replace(co_filename=file)
        bootstrap._find_and_load = find_and_load
        return imports
