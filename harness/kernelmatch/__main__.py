"""The entry point of `python -m kernelmatch`."""

import sys
from pathlib import Path

# `python -m` puts the working folder first, where a user's cupy.py would hide the library.
if not sys.flags.safe_path and sys.path[0] == str(Path.cwd()):
    sys.path.append(sys.path.pop(0))

from kernelmatch.cli.main import main

main()
