"""Counts how often a run names a winner among identical kernels, and finds a real winner.

    python benchmarks/fair_ranking.py [--runs 20]

Eight NumPy implementations do the same work. In the planted runs, seven of them repeat 15% of it.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import kernelmatch as km

COMPETITORS = 8
GAIN = 0.15
PLUGIN = """
import numpy as np
import kernelmatch as km

@km.operation(inputs=lambda shape, rng: rng.random(shape, np.float32), rtol=1e-5, atol=1e-6)
def wave(x):
    return np.sin(x.astype(float)).astype(np.float32)

def declare(name, extra):
    def kernel(out, x):
        rows = round(extra * len(x))
        np.sin(x, out=out)
        np.sin(x[:rows], out=out[:rows])

    km.implementation(wave, backend="numpy", name=name)(lambda device: kernel)

for number in range({competitors}):
    declare(f"kernel{{number}}" if number else "plain", 0 if number == {fastest} else {extra})
"""


def one_run(folder: Path, fastest: int, extra: float) -> tuple[str | None, float]:
    """Return the winner that the verdict names, and how far apart the medians are."""
    (folder / "competitors.py").write_text(
        PLUGIN.format(competitors=COMPETITORS, fastest=fastest, extra=extra)
    )
    options = "--plugin competitors.py --scope roundtrip --no-report --out run.json"
    command = [sys.executable, "-m", "kernelmatch", "run", *options.split()]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    verdict = re.search(r"^wave: .* (use|keep) numpy/(\w+) ", done.stdout, re.MULTILINE)
    if verdict is None:
        raise SystemExit(f"the verdict names nothing to use or keep:\n{done.stdout}")
    medians = km.load(folder / "run.json").to_frame().median_s
    return verdict[2] if verdict[1] == "use" else None, medians.max() / medians.min() - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=20)
    runs, began = parser.parse_args().runs, time.monotonic()
    false_winners, found, gaps = 0, 0, []
    with tempfile.TemporaryDirectory() as folder:
        for number in range(runs):
            winner, gap = one_run(Path(folder), 0, 0)
            false_winners += winner is not None
            gaps.append(gap)
            fastest = 1 + number % (COMPETITORS - 1)
            found += one_run(Path(folder), fastest, GAIN)[0] == f"kernel{fastest}"
    gaps.sort()
    print(f"Identical kernels: a winner named in {false_winners} of {runs} runs (target: 1 of 20)")
    print(f"  fastest to slowest: median {gaps[runs // 2]:.1%}, max {gaps[-1]:.1%}")
    print(f"A planted {GAIN:.0%} gain: named in {found} of {runs} runs (target: 18 of 20)")
    print(f"{(time.monotonic() - began) / runs / 2:.1f} s a run; load {os.getloadavg()[1]:.1f}")


if __name__ == "__main__":
    main()
