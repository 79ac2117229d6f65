"""Builds what a run stores about an implementation: its summary, source, length and hash."""

from __future__ import annotations

import hashlib
import inspect
import marshal
import re
from collections.abc import Callable
from typing import Any

from kernelmatch.core.definitions import Implementation
from kernelmatch.core.search_space import format_configuration, format_space
from kernelmatch.plugins.source.used_source import used_source
from kernelmatch.results.records import ImplementationRecord, SourceFile

_COMMENTS = {
    "python": re.compile(r'^\s*#.*$|(?<=:\n)\s*"""[\s\S]*?"""', re.MULTILINE),
    "c": re.compile(r"//.*$|/\*[\s\S]*?\*/", re.MULTILINE),
}


def docstring_summary(function: Callable[..., Any]) -> str:
    """Return the first paragraph of the function's docstring, on one line."""
    return " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())


def record_implementation(implementation: Implementation) -> ImplementationRecord:
    if implementation.parts:
        return _record_chain(implementation)
    build = inspect.unwrap(implementation.build)
    sources = used_source(build)
    # The hash must also change with a setting that the stored source leaves out.
    content = "\0".join(file.text for file in used_source(build, elide_settings=False)).encode()
    if not sources and hasattr(build, "__code__"):
        content = marshal.dumps(build.__code__.replace(co_filename=""))
    return ImplementationRecord(
        implementation.operation,
        implementation.backend,
        implementation.name,
        docstring_summary(build),
        sources,
        sum(map(_count_code_lines, sources)),
        _short_hash(content),
        implementation.returns,
        format_space(implementation.space),
        format_configuration(implementation.configuration),
        is_rival=implementation.is_rival,
        gpu_library=implementation.gpu_library,
    )


def _record_chain(chain: Implementation) -> ImplementationRecord:
    records = [record_implementation(part) for part in chain.parts]
    sources = tuple(dict.fromkeys(source for record in records for source in record.sources))
    return ImplementationRecord(
        chain.operation,
        chain.backend,
        chain.name,
        ", then ".join(part.full_name for part in chain.parts),
        sources,
        sum(map(_count_code_lines, sources)),
        _short_hash("".join(record.hash for record in records).encode()),
        parts=tuple(record.id._replace(configuration=record.configuration) for record in records),
    )


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _count_code_lines(source: SourceFile) -> int:
    code = _COMMENTS["python" if source.name.endswith(".py") else "c"].sub("", source.text)
    return sum(bool(line.strip()) for line in code.splitlines())
