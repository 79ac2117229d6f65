"""Times each of the user's functions in a running script, and notes their side effects.

Calls are timed exactly. Samples, which another thread takes, tell the lines and the activities.
"""

import inspect
import os
import pickle
import sys
import time
from _thread import get_ident, start_new_thread
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import CodeType, FrameType, TracebackType
from typing import Any, NamedTuple

from kernelmatch.profiling.code_origins import activity_of, is_users_file, library_module_of
from kernelmatch.profiling.in_script.call_events import watch_calls
from kernelmatch.profiling.in_script.call_keeper import CallKeeper, SizedCall
from kernelmatch.profiling.in_script.script_clock import ScriptClock
from kernelmatch.profiling.records import (
    PROFILE_FILE,
    Activity,
    ProfiledFunction,
    SampledPlace,
    ScriptProfile,
    SourceLine,
)
from kernelmatch.profiling.side_effects import (
    AUDITED_EVENTS,
    DREW,
    READ,
    WROTE,
    responsible_frame,
    side_effect_of,
)

_MIN_SAMPLE_SECONDS, _MAX_SAMPLE_SECONDS, _SAMPLES_SO_FAR = 0.003, 0.1, 150
"""Each sample stalls the script, so they thin out as a share of the time that it has run."""
_BRIEF_CALLS, _BRIEF_SECONDS = 5_000, 20e-6
"""After so many calls that are so short on average, timing a function would distort the script."""
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class _ActiveCall(NamedTuple):
    """A call that has not returned yet."""

    function: ProfiledFunction
    frame_id: int
    start: float
    sized: SizedCall | None
    """It is None for a recursive call, whose time the outer one counts."""


class ScriptProfiler:
    """Watches the script from `start` until `save`. It is the listener of `watch_calls`."""

    def __init__(self, script: str, folder: str, memory_limit: int) -> None:
        self.ignored_files: set[str] = set()
        self._folder, self._user_files = Path(folder), {script}
        self._clock = ScriptClock()
        self._keeper = CallKeeper(self._folder, memory_limit, self._clock, self._user_files)
        self._functions: dict[int, ProfiledFunction] = {}
        """The key is the code's id, since hashing code is slow."""
        self._codes: list[CodeType] = []
        """These are kept so that no other code can take an id."""
        self._stack: list[_ActiveCall] = []
        self._samples = Counter[SampledPlace]()
        self._lines_with_effects: set[SourceLine] = set()
        self._thread, self._is_watching = get_ident(), False

    def start(self) -> None:
        self._is_watching = True

        def on_audit_event(event: str, args: tuple[Any, ...]) -> None:
            if event in AUDITED_EVENTS:  # Even id() and frame.f_code raise one, so this is hot.
                self._on_audit_event(event, args)

        sys.addaudithook(on_audit_event)
        os.register_at_fork(after_in_child=self._stop)
        start_new_thread(self._take_samples, ())  # The script cannot see a thread of this kind.
        self._stop_calls = watch_calls(self)

    def _stop(self) -> None:
        self._is_watching = False
        self._stop_calls()

    def save(self) -> None:
        if not self._is_watching:  # It is a forked child.
            return
        seconds, functions = self._clock.now(), list(self._functions.values())
        self._stop()
        self._keeper.save(seconds)
        samples = self._samples_scaled_to_times(seconds, functions)
        profile = ScriptProfile(
            seconds, functions, samples, self._lines_with_effects, self._user_files
        )
        with suppress(OSError):  # The command reports that there is no profile.
            (self._folder / PROFILE_FILE).write_bytes(pickle.dumps(profile))

    def _samples_scaled_to_times(
        self, seconds: float, functions: list[ProfiledFunction]
    ) -> Counter[SampledPlace]:
        """Samples favour code that releases the GIL, so they only divide up each exact time."""
        samples, sampled = dict(self._samples), Counter[tuple[int, ...]]()
        for place, microseconds in samples.items():
            sampled[place.active[-1:]] += microseconds
        exact: dict[tuple[int, ...], float] = {(f.index,): f.own_seconds for f in functions}
        exact[()] = seconds - sum(exact.values())
        scales = {key: 1e6 * exact[key] / max(1, total) for key, total in sampled.items()}
        return Counter({p: int(own * scales[p.active[-1:]]) for p, own in samples.items()})

    def note_error(self, traceback: TracebackType | None) -> None:
        """Keep the functions that the script's last error passed through from being repeated."""
        while traceback:
            if function := self._functions.get(id(traceback.tb_frame.f_code)):
                function.obstacle = "it raised an error"
            traceback = traceback.tb_next

    def on_call(self, frame: FrameType) -> bool:
        code = frame.f_code
        function = self._functions.get(id(code))
        if function is None:
            if code.co_filename not in self._user_files and not is_users_file(code.co_filename):
                return self._on_library_call(frame)
            self._user_files.add(code.co_filename)
            if not _is_timed_separately(code):
                return False
            function = self._add_function(frame)
        if function.is_brief or not self._is_watching:
            return False
        function.calls += 1
        is_recursive = any(call.function is function for call in self._stack)
        sized = None if is_recursive else self._keeper.on_call(function, frame)
        self._stack.append(_ActiveCall(function, id(frame), self._clock.now(), sized))
        return True

    def on_return(self, frame: FrameType) -> None:
        if not self._stack or self._stack[-1].frame_id != id(frame):
            return
        function, _, start, sized = self._stack.pop()
        if sized is None:
            return
        seconds, within = self._clock.now() - start, function.seconds_within
        function.seconds += seconds
        function.own_seconds += seconds
        around = [call.function for call in self._stack if call.sized]
        for outer in around:
            within[outer.index] = within.get(outer.index, 0.0) + seconds
        if around:
            around[-1].own_seconds -= seconds
        self._keeper.on_return(function, sized, seconds)
        if function.calls > _BRIEF_CALLS and function.seconds < function.calls * _BRIEF_SECONDS:
            function.is_brief = True
            function.obstacle = "each call is too brief to gain from other code"

    def _add_function(self, frame: FrameType) -> ProfiledFunction:
        code, caller = frame.f_code, frame.f_back
        name = code.co_qualname.rpartition("<locals>.")[2]
        definition = SourceLine(code.co_filename, code.co_firstlineno)
        function = ProfiledFunction(len(self._functions), name, definition)
        if caller and caller.f_code.co_filename in self._user_files:
            function.called_from = _line_of(caller)
        self._functions[id(code)] = function
        self._codes.append(code)
        return function

    def _on_library_call(self, frame: FrameType) -> bool:
        """Note the side effects that raise no audit event."""
        code, caller = frame.f_code, frame.f_back
        if activity_of(code.co_filename) == "plotting":
            if caller and caller.f_code.co_filename in self._user_files:
                self._note_effect(DREW, caller)
            return True
        module = library_module_of(code.co_filename)
        if not module.startswith("logging"):
            self.ignored_files.add(code.co_filename)
        elif code.co_name == "emit" and (module != "logging" or "FileHandler" in code.co_qualname):
            self._note_effect(WROTE, frame)
            return True
        return False

    def _on_audit_event(self, event: str, args: tuple[Any, ...]) -> None:
        if (effect := side_effect_of(event, args)) and self._is_watching:
            is_ours = self._clock.is_paused and get_ident() == self._thread
            if not is_ours:
                self._note_effect(effect, sys._getframe())

    def _note_effect(self, effect: str, frame: FrameType | None) -> None:
        """Another thread's effect counts for whatever the main one is in, which may have asked."""
        if get_ident() == self._thread:
            if (frame := responsible_frame(frame, self._user_files)) is None:
                return
            while frame:
                self._lines_with_effects.add(_line_of(frame))
                frame = frame.f_back
        for function, *_ in tuple(self._stack):
            if function.side_effect in ("", READ):
                function.side_effect = effect

    def _take_samples(self) -> None:
        last, sleep = self._clock.now(), time.sleep
        while self._is_watching:
            sleep(min(max(_MIN_SAMPLE_SECONDS, last / _SAMPLES_SO_FAR), _MAX_SAMPLE_SECONDS))
            if not self._clock.is_paused:
                now = self._clock.now()
                self._add_sample(sys._current_frames().get(self._thread), now - last)
                last = now

    def _add_sample(self, frame: FrameType | None, seconds: float) -> None:
        activity: Activity = "computing"
        brief_functions, innermost = set(), frame
        while frame:
            code = frame.f_code
            function = self._functions.get(id(code))
            if function and function.is_brief:
                brief_functions.add(function)
            elif function or (code.co_name == "<module>" and code.co_filename in self._user_files):
                active = tuple(call.function.index for call in self._stack if call.sized)
                place = SampledPlace(active, _line_of(frame), activity, frame is innermost)
                self._samples[place] += int(seconds * 1e6)
                break
            elif activity_of(code.co_filename) != "computing":
                activity = activity_of(code.co_filename)
            frame = frame.f_back
        for function in brief_functions:
            function.seconds += seconds


def _is_timed_separately(code: CodeType) -> bool:
    """The time of a lambda, a generator or a class's body counts for the code around it."""
    is_function = code.co_flags & inspect.CO_NEWLOCALS and code.co_name.isidentifier()
    return bool(is_function) and not code.co_flags & _RESUMABLE


def _line_of(frame: FrameType) -> SourceLine:
    return SourceLine(frame.f_code.co_filename, frame.f_lineno or frame.f_code.co_firstlineno)
