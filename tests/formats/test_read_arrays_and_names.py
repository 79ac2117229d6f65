"""Reading arrays and .npy files, and expanding folders and patterns."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from read_files import read

import kernelmatch as km
from kernelmatch.workloads.user_inputs import read_inputs

VALUES = np.arange(1, 36, dtype=np.float32).reshape(5, 7)
LAYOUTS = {
    "fortran": np.asfortranarray(VALUES),
    "strided": np.repeat(VALUES, 2, axis=1)[:, ::2],
    "swapped": VALUES.astype(">f8"),
    "integers": VALUES.astype(np.int64),
    "unit axes": VALUES[None, :, :, None],
}


@pytest.fixture
def read_arrays(catalog):
    return lambda op, *arrays: read_inputs(catalog, catalog.operation(op), arrays)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_memory_layout(read_arrays, tmp_path, layout):
    np.save(tmp_path / "a.npy", LAYOUTS[layout])
    for inputs in (read_arrays("log10", LAYOUTS[layout]), read(tmp_path / "a.npy")):
        assert_array_equal(inputs.arrays[0], VALUES, strict=True)
        assert inputs.arrays[0].flags.c_contiguous and not inputs.notes


def test_an_array_that_fits_is_not_copied(read_arrays):
    cube = np.stack([VALUES] * 2)
    assert np.shares_memory(read_arrays("log10", VALUES).arrays[0], VALUES)
    assert np.shares_memory(read_arrays("stack_mean", cube).arrays[0], cube)


def test_masks_become_nan_and_the_original_is_kept(read_arrays):
    masked = np.ma.masked_equal(VALUES.copy(), 3)
    wanted = np.where(VALUES == 3, np.nan, VALUES)
    assert_array_equal(read_arrays("log10", masked).arrays[0], wanted)
    assert_array_equal(read_arrays("stack_mean", [masked, VALUES]).arrays[0], [wanted, VALUES])
    assert_array_equal(masked.data, VALUES)


@pytest.mark.parametrize("shape", [(4, 1, 9), (4, 9, 1), (1, 4, 9), (20, 20, 3)])
def test_a_stack_keeps_its_axes(read_arrays, shape):
    assert read_arrays("stack_mean", np.ones(shape)).arrays[0].shape == shape


@pytest.mark.parametrize("value", [0.1, 2**24 + 1])
def test_lost_precision_is_noted(read_arrays, value):
    (note,) = read_arrays("log10", np.full((2, 2), value)).notes
    assert "lose precision as float32" in note


@pytest.mark.parametrize(
    ("op", "arrays", "cause"),
    [
        ("log10", [np.full((2, 2), 1e300)], "beyond float32"),
        ("log10", [VALUES * 1j], "complex"),
        ("log10", [np.array([["a"]])], "numeric"),
        ("log10", [np.ones(5)], r"shape \(5,\)"),
        ("log10", [np.ones((0, 5))], "no pixels"),
        ("log10", [], "no input"),
        ("stack_mean", [np.ones((20, 20, 3), np.uint8)], r"is \(N, H, W\)"),
        ("stack_mean", [[VALUES, VALUES.T]], "7x5 but frames.0. is 5x7"),
        ("calibrate", [VALUES] * 3, r"takes 4 inputs \(raw, bias, dark, flat\)"),
        ("hsv", [np.full((2, 2, 3), 0.5)], "the value 0.5, which uint8 cannot"),
        ("histogram2d", [VALUES * 10, VALUES], "the value 260"),
        ("histogram2d", [np.ma.masked_equal(VALUES, 3), VALUES], "missing data"),
    ],
)
def test_arrays_that_cannot_serve(read_arrays, op, arrays, cause):
    with pytest.raises(km.KernelmatchError, match=cause):
        read_arrays(op, *arrays)


def test_a_users_operation_with_other_axes(catalog, tmp_path):
    @km.operation(inputs=lambda shape, rng: (rng.random(shape), np.ones(shape[1], np.int16)))
    def weigh(image, weights):
        return image * weights

    paths = [str(tmp_path / name) for name in ("image.npy", "weights.npy")]
    np.save(paths[0], VALUES)
    np.save(paths[1], np.arange(7))
    image, weights = read_inputs(catalog, weigh, paths).arrays
    assert (image.dtype, weights.dtype, weights.shape) == (np.float64, np.int16, (7,))
    with pytest.raises(km.KernelmatchError, match=r"has shape \(6,\).* is \(7\)"):
        read_inputs(catalog, weigh, [VALUES, np.arange(6)])


def test_folders_and_patterns_go_in_natural_order(tmp_path):
    folder = tmp_path / "night [1]"
    folder.mkdir()
    for number in (10, 2, 1):
        np.save(folder / f"f{number}.npy", VALUES * number)
    (folder / "log.txt").write_text("clouds")
    (folder / "._f1.npy").write_text("resource fork")
    for name in (folder, tmp_path / "night*" / "*"):
        inputs = read(name, op="stack_mean")
        assert inputs.arrays[0][:, 0, 0].tolist() == [1, 2, 10]
        assert inputs.notes == ("not images, so left out: log.txt", "3 frames used")
    (folder / "f3.npy").touch()
    with pytest.raises(km.KernelmatchError, match=r"f3\.npy is empty"):
        read(folder, op="stack_mean")


def test_names_that_cannot_serve(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([[{}]]))
    np.save(cut := tmp_path / "cut.npy", VALUES)
    cut.write_bytes(cut.read_bytes()[:-1])
    (tmp_path / "words.fits").write_text("hello")
    (tmp_path / "void").mkdir()
    causes = {
        "absent.fits": "does not exist",
        "*.png": "matches no file",
        "void": "holds no images",
        "words.fits": "in no format",
        "objects.npy": "numeric",
        "cut.npy": "truncated",
        "cut.npy[1]": "not FITS",
    }
    for name, cause in causes.items():
        with pytest.raises(km.KernelmatchError, match=cause):
            read(tmp_path / name)
    with pytest.raises(km.KernelmatchError, match="not a local file"):
        read(cut.as_uri())


@pytest.mark.slow
def test_a_tiff_loads_no_library_of_another_format(tmp_path):
    Image.fromarray(VALUES).save(tmp_path / "a.tif")
    script = (
        "import sys; from kernelmatch.formats.locate import open_sources;"
        "open_sources(sys.argv[1:], 'plane', [])[0].read_all();"
        "print({'astropy', 'rasterio', 'cv2'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, tmp_path / "a.tif"]
    assert subprocess.check_output(command, text=True).strip() == "set()"
