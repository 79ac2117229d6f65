"""`kernelmatch doctor` checks which libraries work on this machine."""

from __future__ import annotations

import dataclasses
import json
from typing import Annotated

import typer

from kernelmatch.cli import options
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.selection import Selection
from kernelmatch.core.text import pluralise
from kernelmatch.core.units import format_bytes
from kernelmatch.results.records import BackendRecord


def doctor(
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, for scripts and bug reports.")
    ] = False,
    device: options.Device = None,
) -> None:
    """Compile, launch and check a kernel in each library, and say how to fix what fails."""
    from rich.table import Table

    from kernelmatch.cli.display import console
    from kernelmatch.core.workers.group import WorkerGroup
    from kernelmatch.measuring.clients import BackendClient
    from kernelmatch.results.environment import describe_environment

    with WorkerGroup() as workers:
        clients = [BackendClient(workers, Selection(device=device), name) for name in BACKENDS]
        records = workers.run_concurrently(client.open for client in clients)
    environment = describe_environment()
    if as_json:
        backends = [{"ok": bool(record.device), **dataclasses.asdict(record)} for record in records]
        document = {"environment": dataclasses.asdict(environment), "backends": backends}
        print(json.dumps(document, indent=2))
        return
    table = Table.grid(padding=(0, 2))
    for record in records:
        status = "ok" if record.device else "unavailable"
        table.add_row(record.name, status, _describe_backend(record))
    output = console()
    output.print(
        f"kernelmatch {environment.kernelmatch}, Python {environment.python}, {environment.system}"
    )
    output.print(table)


def _describe_backend(record: BackendRecord) -> str:
    if record.device is None:
        return f"{record.reason}\nfix: {record.fix}"
    device = record.device
    facts = [device.label]
    if device.is_gpu:
        facts += [format_bytes(device.memory_bytes), f"driver {device.driver}"]
    elif record.threads:
        facts.append(pluralise(record.threads, "thread"))
    versions = ", ".join(f"{name} {version}" for name, version in record.versions.items())
    return "\n".join([", ".join(facts), versions, *(f"note: {note}" for note in record.notes)])
