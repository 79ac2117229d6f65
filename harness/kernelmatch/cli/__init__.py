"""This package is the `kernelmatch` command line, with about one module for each command.

Each command imports what it needs when it is called, so that --help stays quick.
"""
