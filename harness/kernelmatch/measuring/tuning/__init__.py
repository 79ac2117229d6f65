"""The `tune` command: a search for the quickest configuration of each implementation."""
