"""Fixtures for the tests of `apply`."""

import pytest


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    """Run every test in an empty folder, so that it can use relative paths."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def backend_with(backend, catalog):
    """Return a function that gives each backend's name, and skips if it lacks these operations."""

    def name_or_skip(*operations):
        for operation in operations:
            if all(
                found.backend != backend.name for found in catalog.implementations_of(operation)
            ):
                pytest.skip(f"{operation} has no implementation for {backend.name}")
        return backend.name

    return name_or_skip
