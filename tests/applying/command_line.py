"""This helper runs `kernelmatch apply` without starting a process."""

from functools import cache
from unittest.mock import patch

from typer.testing import CliRunner

from kernelmatch.applying import apply_files
from kernelmatch.cli.commands import app
from kernelmatch.plugins import catalog

# Each load makes new implementations, which would be compiled and verified again.
_load_once = cache(catalog.load_catalog)


def apply(*arguments):
    """Run `kernelmatch apply` in this process, and return what it printed."""
    with patch.object(apply_files, "load_catalog", _load_once):
        result = CliRunner().invoke(app, ["apply", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output
