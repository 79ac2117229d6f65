"""Write the values that an exported plug-in needs as source, and keep track of what that names."""

import math
import random
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.randomness.generators import describe_generator, is_generator
from kernelmatch.plugins.loader import PACKAGE_PREFIX


class ExportNames:
    """Collects the names to copy out of the function's file, and the imports of any others."""

    def __init__(self, origin: Path) -> None:
        self._origin = origin
        self.copied: set[str] = set()
        self.imports: list[str] = []
        self.neighbours: set[str] = set()
        """The user's other files that are imported."""

    def in_file(self, file: Path, name: str) -> str:
        """Make a name in one of the user's files available, and return it. It may be dotted."""
        root = name.partition(".")[0]
        if file.resolve() == self._origin:
            self.copied.add(root)
        else:
            self.imports.append(f"from {file.stem} import {root}")
            self.neighbours.add(file.stem)
        return name

    def source_of(self, value: Any, name: str = "a value") -> str:
        if isinstance(value, np.generic):
            return f"np.{value.dtype.name}({self.source_of(value.item())})"
        if is_generator(value):
            return self._generator_source(value)
        if isinstance(value, np.dtype):
            return f'np.dtype("{value.name}")'
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        if type(value) is str and value.isidentifier():
            return f'"{value}"'
        if type(value) in (bool, int, float, complex, str, tuple, list, type(None)):
            return repr(value)
        module = sys.modules.get(getattr(value, "__module__", ""))
        qualname = getattr(value, "__qualname__", "<none>")
        if module is None or "<" in qualname:
            raise KernelmatchError(f"{name}={value!r} cannot be written as source; give a number")
        file = Path(getattr(module, "__file__", None) or "")
        if module.__name__.startswith(PACKAGE_PREFIX) or file == self._origin:
            return self.in_file(file, qualname)
        if module is np:
            return f"np.{qualname}"
        if module.__name__ != "builtins":
            self.imports.append(f"from {module.__name__} import {qualname.partition('.')[0]}")
        return qualname

    def _generator_source(self, generator: Any) -> str:
        """Return source for a new generator of the same kind. Each check will seed it."""
        if generator is random or isinstance(generator, random.Random):
            self.imports.append("import random")
            return "random" if generator is random else "random.Random()"
        if generator is np.random:
            return "np.random"
        source = re.sub(r"(\w+)", r"np.random.\1", describe_generator(generator))
        return source.replace(")", "())") if source.endswith(")") else f"{source}()"
