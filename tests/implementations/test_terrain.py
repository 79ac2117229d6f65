"""Tests the references and kernels of slope and hillshade, and the terrain dataset."""

import math
import shutil
import subprocess
import sys

import numpy as np
import pytest
from builtin_kernels import assert_right, kernels_on
from scipy import ndimage

import kernelmatch as km
from kernelmatch.plugins.loader import bundled_root
from kernelmatch.verification.compare import find_mismatch
from kernelmatch.verification.evaluate import generate, kernel_parameters, reference_result
from kernelmatch.verification.problem import solve

both_operations = pytest.mark.parametrize("name", ["slope", "hillshade"])


@pytest.fixture
def reference(catalog):
    def call(name, elevation, **parameters):
        operation, inputs = catalog.operation(name), km.Inputs((np.float32(elevation),), parameters)
        return reference_result(operation, inputs.arrays, kernel_parameters(operation, inputs))

    return call


def terrain(catalog, shape):
    return generate(catalog.operation("slope"), catalog.generators_of("slope")["terrain"], shape)


def is_nodata(result):
    return result == 0 if result.dtype == np.uint8 else np.isnan(result)


def test_the_textbook_window(reference):
    got = reference("slope", [[50, 45, 50], [30, 30, 30], [8, 10, 10]], dx=5, dy=5)
    assert got[1, 1] == pytest.approx(75.25766, abs=1e-5)


def test_a_real_river_plain(reference, real_data):
    rasterio = pytest.importorskip("rasterio")
    with rasterio.open(real_data / "dem" / "meras_100m_dem.tif") as raster:
        elevation = raster.read(1, masked=True).filled(np.nan)
    slope = reference("slope", elevation, dx=100, dy=100)
    shade = reference("hillshade", elevation, dx=100, dy=100)
    assert is_nodata(slope).sum() == is_nodata(shade).sum() == 2525
    assert np.nanmean(slope, dtype=float) == pytest.approx(0.5501083, abs=1e-6)
    assert np.nanmax(slope) == pytest.approx(8.374224, abs=1e-4)
    assert shade[shade > 0].mean() == pytest.approx(180.52704, abs=1e-3)


@pytest.mark.skipif(not shutil.which("gdaldem"), reason="gdaldem (gdal-bin) is not installed")
@pytest.mark.parametrize(
    ("name", "options", "parameters"),
    [
        ("slope", [], {}),
        ("slope", ["-s", "4"], {"z_factor": 0.25}),
        ("hillshade", [], {}),
        (
            "hillshade",
            ["-z", "3", "-az", "100", "-alt", "20"],
            {"z_factor": 3, "azimuth": 100, "altitude": 20},
        ),
    ],
)
@pytest.mark.parametrize(("dx", "dy"), [(75, 90), (75, -90), (-75, 90)])
def test_gdaldem_agrees(catalog, reference, tmp_path, name, options, parameters, dx, dy):
    rasterio = pytest.importorskip("rasterio")
    (elevation,) = terrain(catalog, (120, 150)).arrays
    elevation[np.random.default_rng(0).random(elevation.shape) < 0.01] = np.nan
    source, target = tmp_path / "elevation.tif", tmp_path / "result.tif"
    grid = {"transform": rasterio.Affine(dx, 0, 1000, 0, -dy, 1000), "nodata": -9999}
    with rasterio.open(source, "w", "GTiff", 150, 120, 1, dtype="float32", **grid) as raster:
        raster.write(np.nan_to_num(elevation, nan=-9999), 1)
    subprocess.run(["gdaldem", name, "-q", *options, source, target], check=True)
    with rasterio.open(target) as raster:
        wanted = raster.read(1, masked=True)

    got = reference(name, elevation, dx=dx, dy=dy, **parameters)
    np.testing.assert_array_equal(is_nodata(got), wanted.mask)
    error = abs(got.astype(float) - wanted).compressed()
    assert error.max() <= (1 if name == "hillshade" else 0.001)
    assert error.mean() < 0.01


@pytest.mark.parametrize("azimuth", [0, 90, 200, 315])
def test_a_plane_is_brightest_facing_the_sun_and_darkest_facing_away(reference, azimuth):
    south, east = np.mgrid[:3, :3]
    to_sun = east * math.sin(math.radians(azimuth)) - south * math.cos(math.radians(azimuth))
    assert reference("slope", to_sun)[1, 1] == pytest.approx(45, abs=1e-4)
    assert reference("hillshade", -to_sun, azimuth=azimuth)[1, 1] == 255
    assert reference("hillshade", 2 * to_sun, azimuth=azimuth)[1, 1] == 1


@both_operations
@pytest.mark.parametrize("hole", [np.nan, np.inf, -np.inf])
def test_a_hole_spoils_exactly_the_windows_that_hold_it(reference, name, hole):
    rng = np.random.default_rng(1)
    holes = rng.random((30, 40)) < 0.03
    wanted = ndimage.binary_dilation(holes, np.ones((3, 3)), border_value=1)
    got = reference(name, np.where(holes, hole, rng.random(holes.shape)))
    np.testing.assert_array_equal(is_nodata(got), wanted)


@both_operations
@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (2, 5), (5, 2)])
def test_a_model_with_no_inner_cell_is_all_nodata(reference, name, shape):
    np.testing.assert_array_equal(is_nodata(reference(name, np.ones(shape))), np.ones(shape, bool))


@both_operations
@pytest.mark.parametrize(("axis", "signs"), [(0, {"dy": -1}), (1, {"dx": -1})])
def test_a_flipped_file_gives_the_flipped_result(reference, name, axis, signs):
    elevation = np.random.default_rng(2).integers(0, 4, (9, 11))
    got = reference(name, np.flip(elevation, axis), **signs)
    np.testing.assert_array_equal(got, np.flip(reference(name, elevation), axis))


@both_operations
def test_files_give_their_signed_cell_size_where_they_have_one(catalog, name):
    from_file = catalog.operation(name).file_parameters
    assert from_file(km.FileInfo(dx=30.0, dy=-20.0)) == {"dx": 30.0, "dy": -20.0}
    assert from_file(km.FileInfo()) == {}


@both_operations
@pytest.mark.parametrize(
    ("parameter", "value"),
    [("dx", 0), ("dy", 0.0), ("dx", np.nan), ("dy", -np.inf), ("dx", "wide"), ("z_factor", np.inf)],
)
def test_unusable_parameters_are_refused(reference, name, parameter, value):
    with pytest.raises(km.KernelmatchError, match=f"{parameter}={value}"):
        reference(name, np.ones((3, 3)), **{parameter: value})


def test_a_sun_that_is_nowhere_is_refused(reference):
    with pytest.raises(km.KernelmatchError, match="azimuth=nan"):
        reference("hillshade", np.ones((3, 3)), azimuth=np.nan)


@both_operations
def test_an_undeclared_nodata_value_is_refused(reference, name):
    with pytest.raises(km.KernelmatchError, match=r"-3\.40282e\+38.*nodata"):
        reference(name, [[1, 2, np.finfo(np.float32).min]])


@pytest.mark.parametrize(
    ("shade", "given", "passes"),
    [(0, 1, False), (1, 0, False), (2, 1, True), (180, 181, True), (180, 182, False)],
)
def test_one_grey_level_does_not_confuse_nodata_with_shadow(catalog, shade, given, passes):
    operation = catalog.operation("hillshade")
    expectation = solve(operation, "", generate(operation, operation.inputs, (99, 99))).expectation
    got = expectation.wanted.copy()
    got.flat[np.flatnonzero(got == shade)[0]] = given
    assert (find_mismatch(got, expectation) is None) == passes


def test_the_plateau_catches_summing_before_subtracting(catalog):
    operation = catalog.operation("slope")
    inputs = generate(operation, operation.edge_cases["a high plateau"], (20, 20))
    expectation = solve(operation, "", inputs).expectation
    (z,), cell = inputs.arrays, inputs.parameters["dx"]
    columns, rows = z[:-2] + 2 * z[1:-1] + z[2:], z[:, :-2] + 2 * z[:, 1:-1] + z[:, 2:]
    rise = np.hypot(columns[:, 2:] - columns[:, :-2], rows[2:] - rows[:-2])
    got = np.pad(np.degrees(np.arctan(rise / (8 * cell))), 1, constant_values=np.nan)
    np.testing.assert_allclose(got, expectation.wanted, atol=0.5)
    assert find_mismatch(got, expectation) is not None


@pytest.mark.slow
@both_operations
def test_kernels_on_every_strip_length_and_more_strips_than_a_grid_axis_holds(
    catalog, backend, name
):
    (kernel,) = kernels_on(catalog, name, backend, names=("tuned", "banded")).values()
    operation = catalog.operation(name)
    short = [(height, width) for height in range(1, 20) for width in (131, 132)]
    for shape in [*short, (8 * 65535 + 11, 3)]:
        problem = solve(operation, str(shape), generate(operation, operation.inputs, shape))
        assert_right(backend, kernel, problem)


def test_the_terrain_dataset_has_cells_in_metres(catalog, reference):
    inputs = terrain(catalog, (344, 403))
    assert inputs.parameters == pytest.approx({"dx": 74.48, "dy": 92.77}, abs=0.01)
    assert len(inputs.notes) == 1 and "degrees" in inputs.notes[0]
    assert 10 < np.nanmean(reference("slope", *inputs.arrays, **inputs.parameters)) < 15


@pytest.mark.parametrize(
    ("shape", "word"), [((1, 1), "cropped"), ((5, 900), "tiled"), ((1100, 1300), "tiled")]
)
def test_the_terrain_dataset_reaches_a_size_without_seams_and_says_how(catalog, shape, word):
    inputs, (whole,) = terrain(catalog, shape), terrain(catalog, (344, 403)).arrays
    (elevation,) = inputs.arrays
    assert (elevation.shape, elevation.dtype) == (shape, np.float32)
    assert word in inputs.notes[-1]
    for axis in (0, 1):
        steepest = abs(np.diff(whole, axis=axis)).max()
        assert abs(np.diff(elevation, axis=axis)).max(initial=0) <= steepest


@pytest.mark.slow
def test_the_terrain_dataset_does_not_import_matplotlib():
    script = (
        "import runpy, sys; runpy.run_path(sys.argv[1])['terrain']((4, 4), None);"
        "print('matplotlib' in sys.modules)"
    )
    command = [sys.executable, "-c", script, bundled_root() / "datasets" / "terrain.py"]
    assert subprocess.check_output(command, text=True).strip() == "False"
