"""A stand-in for a jitted function, which looks for each signature's machine code on disk."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numba

from kernelmatch.backends.numba_shared.cached_copy import CachedCopy
from kernelmatch.backends.numba_shared.fingerprint import is_cuda_dispatcher
from kernelmatch.core import disk_cache


class CachedDispatcher:
    """Stands in for a jitted function, and loads its machine code from disk if that is there.

    Whatever cannot be cached, or fails to compile, is left to the original function.
    """

    def __init__(
        self,
        original: Any,
        target: object = None,
        on_use: Callable[[str], object] = lambda key: None,
    ) -> None:
        """`target` describes the device. `on_use` is told the key of each entry that is used."""
        self._original, self._target, self._on_use = original, target, on_use
        self._typeof = original.typeof_pyval if is_cuda_dispatcher(original) else numba.typeof
        self._entries: dict[object, Any] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        values = (*args, *kwargs.values())
        if entry := self._entry_for(values, tuple(kwargs)):
            return entry(*values)
        return self._original(*args, **kwargs)

    def __getitem__(self, launch_configuration: Any) -> Callable[..., Any]:
        """Return a call that launches a CUDA kernel with this grid and block."""

        def launch(*args: Any) -> Any:
            return (self._entry_for(args, ()) or self._original)[launch_configuration](*args)

        return launch

    def compiled_for(self, *args: Any) -> Any:
        """Return Numba's own function for such arguments, which is some 25 µs quicker to call."""
        return self._entry_for(args, ()) or self._original

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def _entry_for(self, values: Sequence[Any], keywords: tuple[str, ...]) -> Any:
        """Return the compiled entry function for these arguments, or None to use the original."""
        if self._original.overloads:  # Its code is compiled already, and may have been set up.
            return None
        try:
            signature = tuple(map(self._typeof, values))
            if (signature, keywords) not in self._entries:
                self._entries[signature, keywords] = self._load_or_compile(signature, keywords)
            return self._entries[signature, keywords]
        except Exception as error:  # If the code is at fault, the original will raise as well.
            disk_cache.log.debug("%s is not cached: %s", self._original.__name__, error)
            return None

    def _load_or_compile(self, signature: tuple[Any, ...], keywords: tuple[str, ...]) -> Any:
        call = len(signature), keywords
        with (
            TemporaryDirectory() as folder,
            closing(CachedCopy(self._original, Path(folder), self._target, call)) as copy,
        ):
            self._on_use(copy.key)
            compiled = copy.dispatcher.compile(signature)
            if is_cuda_dispatcher(copy.dispatcher):
                compiled.bind()  # Numba binds a kernel that it compiles, but not one that it loads.
            copy.save()
        return copy.dispatcher
