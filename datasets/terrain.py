"""Defines the `terrain` dataset from matplotlib's elevation model of the Jacksboro fault."""

import math
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import kernelmatch as km

SAMPLE = "jacksboro_fault_dem.npz"
METRES_PER_DEGREE = 111_319.49


def sample_path() -> Path:
    # Importing matplotlib only to ask for its data folder would cost far more than the loading.
    spec = find_spec("matplotlib")
    if spec is not None and spec.origin is not None:
        path = Path(spec.origin).parent / "mpl-data" / "sample_data" / SAMPLE
        if path.is_file():
            return path
    raise km.KernelmatchError(
        f"the terrain dataset needs matplotlib's sample file {SAMPLE}, which is missing; "
        "reinstall matplotlib with pip, or give an elevation model with --input"
    )


@km.dataset("slope", "hillshade")
def terrain(shape: tuple[int, int], rng: np.random.Generator) -> km.Inputs:
    """Ridges and valleys in Tennessee, on a grid of 3 arc seconds."""
    with np.load(sample_path()) as sample:
        model = sample["elevation"].astype(np.float32)
        latitude = float(sample["ymin"] + sample["ymax"]) / 2
        dx = float(sample["dx"]) * METRES_PER_DEGREE * math.cos(math.radians(latitude))
        dy = float(sample["dy"]) * METRES_PER_DEGREE
    notes = [f"cells in degrees scaled to {dx:.2f} by {dy:.2f} m, at latitude {latitude:.2f}"]

    # Mirrored tiles meet without cliffs, and resampling would change the slopes.
    part = model[: shape[0], : shape[1]]
    missing = [(0, wanted - held) for wanted, held in zip(shape, part.shape, strict=True)]
    elevation = np.pad(part, missing, mode="symmetric")
    if elevation.shape != model.shape:
        how = "cropped" if elevation.shape == part.shape else "tiled with its mirror images"
        notes.append(f"a {model.shape[0]}x{model.shape[1]} elevation model, {how}")
    return km.Inputs((elevation,), {"dx": dx, "dy": dy}, tuple(notes))
