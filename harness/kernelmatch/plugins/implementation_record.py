"""What a run records about an implementation: its summary, source, length and hash."""

from __future__ import annotations

import hashlib
import inspect
import marshal
import re
from collections.abc import Callable
from typing import Any

from kernelmatch.core.definitions import Implementation
from kernelmatch.core.search_space import format_configuration, format_space
from kernelmatch.plugins.used_source import sources_of
from kernelmatch.results.records import ImplementationRecord, SourceFile

_COMMENTS = {
    "python": re.compile(r'^\s*#.*$|(?<=:\n)\s*"""[\s\S]*?"""', re.MULTILINE),
    "c": re.compile(r"//.*$|/\*[\s\S]*?\*/", re.MULTILINE),
}


def docstring_summary(function: Callable[..., Any]) -> str:
    return " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())


def record_implementation(implementation: Implementation) -> ImplementationRecord:
    if implementation.parts:
        return _record_of_chain(implementation)
    build = inspect.unwrap(implementation.build)
    sources = sources_of(build)
    content = "\0".join(file.text for file in sources_of(build, in_full=True)).encode()
    if not sources and hasattr(build, "__code__"):
        content = marshal.dumps(build.__code__.replace(co_filename=""))
    return ImplementationRecord(
        implementation.operation,
        implementation.backend,
        implementation.name,
        docstring_summary(build),
        sources,
        sum(map(_code_lines, sources)),
        hashlib.sha256(content).hexdigest()[:16],
        implementation.returns,
        format_space(implementation.space),
        format_configuration(implementation.configuration),
    )


def _record_of_chain(chain: Implementation) -> ImplementationRecord:
    parts = [record_implementation(each) for each in chain.parts]
    sources = tuple(dict.fromkeys(source for each in parts for source in each.sources))
    return ImplementationRecord(
        chain.operation,
        chain.backend,
        chain.name,
        ", then ".join(each.full_name for each in chain.parts),
        sources,
        sum(map(_code_lines, sources)),
        hashlib.sha256("".join(each.hash for each in parts).encode()).hexdigest()[:16],
        parts=tuple(each.id._replace(configuration=each.configuration) for each in parts),
    )


def _code_lines(source: SourceFile) -> int:
    code = _COMMENTS["python" if source.name.endswith(".py") else "c"].sub("", source.text)
    return sum(bool(line.strip()) for line in code.splitlines())
