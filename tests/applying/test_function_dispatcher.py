"""`apply` with a plain function gives what calling it on each file's array gives."""

import functools
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from astropy.io import fits
from backend_names import opened
from command_line import apply
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import kernelmatch as km

MINE = """
import numpy as np

def lowered(x, k):
    return x - k

def mean_of_first_axis(x, k):
    return x.mean(axis=0) * k

def head(x, k):
    return x[..., :k] * 2

def described(x, k):
    return np.array([*x.shape, x.dtype.itemsize, k])

def doubled(x):
    return x * 2

def difference(x, dark):
    return x.astype(np.float32) - dark

def shifted(x, k, scale=1.0):
    return (x - k).astype(np.float32) * scale

def mended(x):
    if np.isnan(x).any():
        x[np.isnan(x)] = 0
    return x + 1

def real_if_possible(x):
    return np.emath.sqrt(x)

def blend(weight, x, y):
    return weight * x + (1 - weight) * y

def by_cell(x, dx=1.0):
    return x * dx
"""
FUNCTIONS = {}
exec(MINE, FUNCTIONS)
RNG = np.random.default_rng(0)

# The lengths and the parameter come from one short list, so that they often agree by chance.
LENGTHS = st.sampled_from([1, 3, 4, 17, 48, 80])
SHAPES = st.lists(LENGTHS, min_size=1, max_size=3).map(tuple)
DTYPES = st.sampled_from(["u1", "i2", ">u2", "i8", "f4", ">f4", "f8"])
FILES = st.lists(st.tuples(SHAPES, DTYPES), min_size=1, max_size=3)
NAMES = st.sampled_from(["lowered", "mean_of_first_axis", "head", "described"])


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


def values(shape, dtype, seed=0):
    return (np.random.default_rng(seed).random(shape) * 120).astype(dtype)


def native(array):
    return array.astype(array.dtype.newbyteorder("="))


def folder_of(root, arrays):
    (root / "in").mkdir()
    (root / "mine.py").write_text(MINE)
    for number, array in enumerate(arrays):
        np.save(root / "in" / f"f{number}.npy", array)
    return root / "in"


@pytest.fixture
def here(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    return tmp_path


def assert_written(stem, wanted):
    """Compare a written result. A short one is a row of a table, and so has no dtype."""
    if stem.with_suffix(".csv").exists():
        got = np.loadtxt(stem.with_suffix(".csv"), wanted.dtype, delimiter=",", skiprows=1)
        assert_array_equal(got.reshape(wanted.shape), wanted)
    else:
        assert_array_equal(np.load(stem.with_suffix(".npy")), wanted, strict=True)


@pytest.mark.slow
@seeded(60)
@given(FILES, NAMES, LENGTHS)
def test_each_file_of_a_folder_gets_its_own_result(files, name, k):
    arrays = [values(shape, dtype, seed) for seed, (shape, dtype) in enumerate(files)]
    with TemporaryDirectory() as scratch:
        root = Path(scratch)
        inputs = folder_of(root, arrays)
        apply(f"{root}/mine.py:{name}", "--input", inputs, "--param", f"k={k}", f"--out={root}/o/")
        for number, array in enumerate(arrays):
            assert_written(root / "o" / f"f{number}", FUNCTIONS[name](native(array), k))


@pytest.mark.slow
@seeded(25)
@given(SHAPES, st.lists(DTYPES, min_size=1, max_size=4), NAMES, LENGTHS)
def test_a_folder_with_one_output_file_is_one_stack(shape, dtypes, name, k):
    arrays = [values(shape, dtype, seed) for seed, dtype in enumerate(dtypes)]
    with TemporaryDirectory() as scratch:
        root = Path(scratch)
        inputs = folder_of(root, arrays)
        apply(f"{root}/mine.py:{name}", "--input", inputs, f"--param=k={k}", f"--out={root}/o.npy")
        assert_written(root / "o", FUNCTIONS[name](native(np.stack(arrays)), k))


@seeded(60)
@given(SHAPES, DTYPES, NAMES, LENGTHS, st.sampled_from("CF"))
def test_arrays_from_python(shape, dtype, name, k, order):
    array = np.asarray(values(shape, dtype), order=order)
    wanted = FUNCTIONS[name](native(array), k)
    assert_array_equal(km.apply(FUNCTIONS[name], array, k), wanted, strict=True)
    assert_array_equal(km.apply(FUNCTIONS[name], x=array, k=k), wanted, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["numpy", "pyopencl"])
@pytest.mark.parametrize("chain", ["", "+mine.py:doubled"])
def test_files_of_other_shapes_and_dtypes_get_kernels_of_their_own(here, backend, chain):
    opened(backend)
    kinds = [((48, 80), "u2"), ((80, 17), "u2"), ((48, 80), "f4"), ((3, 20, 30), "u2")]
    arrays = [values(shape, dtype) for shape, dtype in kinds]
    words = "--input", folder_of(here, arrays), "--param=k=80", f"--backend={backend}"
    apply(f"mine.py:shifted{chain}", *words, "--out=o/")
    for number, array in enumerate(arrays):
        wanted = FUNCTIONS["shifted"](array, 80) * (2 if chain else 1)
        assert_written(here / "o" / f"f{number}", wanted)


@pytest.mark.slow
@pytest.mark.parametrize("k", [48, 80, 96])
def test_an_integer_reaches_any_stage_of_a_chain_unchanged(k):
    stack, shifted = values((5, 96, 80), "f4"), FUNCTIONS["shifted"]
    for stages in (("stack_mean", shifted), (shifted, "stack_mean")):
        assert_allclose(km.apply(km.chain(*stages), stack, k=k), stack.mean(0) - k, atol=1e-4)


def test_parameters_from_python_keep_their_types():
    seen = []

    def recording(x, gain=2.0, count=1, mode=None, axes=()):
        seen.append((gain, count, mode, axes))
        return x * gain

    image = values((4, 5), "u1")
    got = km.apply(recording, image, gain=3, count=2.0, mode="7", axes=[0, 1])
    assert repr(seen) == "[(3, 2.0, '7', [0, 1])]"
    assert_array_equal(got, image * 3, strict=True)


def test_a_list_of_numbers_is_an_array_only_where_there_is_no_other():
    assert km.apply(lambda x, axes: x + len(axes * 2), np.zeros(1), [0, 1]).tolist() == [4]
    assert km.apply(lambda x: x * 2, [1, 2]).tolist() == [2, 4]


def scaled(x, gain=2):
    return x * gain


@functools.wraps(scaled)
def with_own_default(x, gain=7):
    return scaled(x, gain)


@functools.wraps(scaled)
def with_set_default(*args, **kwargs):
    return scaled(*args, **{"gain": 9, **kwargs})


def with_any_keyword(x, **kwargs):
    return scaled(x, **kwargs)


@pytest.mark.slow
@pytest.mark.parametrize("function", [with_own_default, with_set_default, with_any_keyword])
@pytest.mark.parametrize("backend", ["numpy", "pyopencl"])
def test_a_wrapper_keeps_its_own_defaults(function, backend):
    opened(backend)
    image = values((20, 30), "f4")
    for kwargs in ({}, {"gain": 4}):
        got = km.apply(function, image, backend=backend, **kwargs)
        assert_array_equal(got, function(image, **kwargs))


@pytest.mark.parametrize("shape", [(3,), (3, 4), (4, 4, 2)])
def test_a_chain_takes_arrays_that_are_too_small_to_resize(shape):
    image = values(shape, "f4") + 1
    assert_array_equal(km.apply(km.chain(scaled, scaled), image), 4 * image)
    if image.ndim == 2:
        assert_allclose(km.apply(km.chain(scaled, "log10"), image), np.log10(2 * image), 1e-6)


def test_a_stage_may_take_one_number_or_a_global_of_the_real_size():
    image = values((20, 24), "f4") + 1
    assert km.apply(km.chain(lambda x: x.mean(), scaled), image) == 2 * image.mean()
    assert_array_equal(km.apply(km.chain(lambda x: x / image, scaled), image), 2)


def test_numbers_come_back_as_a_tuple_in_their_own_dtypes():
    image = values((4, 5), "f4")
    got = km.apply(lambda x: (x.max(), x.argmax(), x.any()), image)
    assert repr(got) == repr((image.max(), image.argmax(), image.any()))
    with pytest.raises(km.KernelmatchError, match="would round it"):
        km.apply(lambda x: (x.max(), np.int64(2**60 + 1)), image)


@pytest.mark.parametrize("chain", ["", "+mine.py:doubled"])
def test_a_colour_cube_reaches_the_function_whole(here, chain):
    cube = values((3, 40, 50), "f4")
    fits.writeto("rgb.fits", cube, fits.Header({"CTYPE3": "RGB"}))
    apply(f"mine.py:mean_of_first_axis{chain}", "--input=rgb.fits", "--param=k=1", "--out=o.fits")
    assert_array_equal(fits.getdata("o.fits"), cube.mean(axis=0) * (2 if chain else 1))


def test_grey_and_colour_pictures_keep_their_shapes_and_depths(here):
    (here / "in").mkdir()
    pictures = {"a": values((20, 30), "u2"), "b": values((20, 30, 3), "u1")}
    for name, picture in pictures.items():
        Image.fromarray(picture).save(f"in/{name}.png")
    apply("mine.py:doubled", "--input=in", "--out=o/")
    for name, picture in pictures.items():
        assert_written(here / "o" / name, picture * 2)


def test_an_animation_goes_frame_by_frame(here):
    frames = [np.full((8, 9), level, np.uint8) for level in (10, 20, 30)]
    first, *others = map(Image.fromarray, frames)
    first.save("film.png", save_all=True, append_images=others)
    assert km.apply(lambda frame: frame.max(), "film.png").tolist() == [10, 20, 30]


def test_a_named_input_among_the_files_is_left_out(here):
    arrays = [values((6, 7), "u2", seed) for seed in range(3)]
    inputs = folder_of(here, arrays)
    apply("mine.py:difference", "--input", inputs, "--param=dark=in/f1.npy", "--out=o/")
    assert sorted(path.name for path in (here / "o").iterdir()) == ["f0.npy", "f2.npy"]
    assert_written(here / "o" / "f2", arrays[2].astype("f4") - arrays[1])


def test_values_may_decide_the_dtype_and_what_is_written_to(here):
    arrays = [np.ones((3, 4)), -np.ones((3, 4)), np.full((3, 4), np.nan)]
    inputs = folder_of(here, arrays)
    for name in ("mended", "real_if_possible"):
        apply(f"mine.py:{name}", "--input", inputs, f"--out={name}/")
        for number, array in enumerate(arrays):
            assert_written(here / name / f"f{number}", FUNCTIONS[name](array.copy()))


def test_results_of_two_dtypes_are_not_joined_in_one_file(here):
    folder_of(here, [values((6, 7), "f4"), values((6, 7), "i4")])
    with pytest.raises(km.KernelmatchError, match=r"f1.npy differs in shape or dtype"):
        apply("mine.py:doubled", "--input", "in/f0.npy", "in/f1.npy", "--out=o.npy")
    assert not (here / "o.npy").exists()


def test_the_callers_arrays_stay_as_they_are():
    def counted(x):
        np.add.at(x, [0, 0], 1)

    zeros = np.zeros(3)
    assert km.apply(counted, zeros).tolist() == [2, 0, 0] and not zeros.any()
    assert not np.shares_memory(km.apply(lambda x: x, zeros), zeros)


def test_frames_of_a_chains_stack_are_never_narrowed(here):
    folder_of(here, [values((20, 30), "u2"), values((20, 30), "u2").astype("f4")])
    with pytest.raises(km.KernelmatchError, match=r"f1.npy holds float32 .* apply shifted first"):
        km.apply("mine.py:shifted+stack_mean", "in", k=100)


def test_a_header_sets_no_parameter_of_a_function(here):
    rasterio = pytest.importorskip("rasterio")
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)}
    with rasterio.open("dem.tif", "w", "GTiff", 30, 20, 1, dtype="float32", **place) as raster:
        raster.write(values((20, 30), "f4"), 1)
    assert_array_equal(km.apply("slope+mine.py:by_cell", "dem.tif"), km.apply("slope", "dem.tif"))


@pytest.mark.slow
def test_the_command_applies_a_chain_and_uses_no_port_unless_asked(here):
    opened("pyopencl")
    frames, dark = values((3, 40, 64), "u2"), values((40, 64), "f4")
    np.save("dark.npy", dark)
    chain = "mine.py:shifted+stack_mean+mine.py:difference"
    words = chain, "--input", folder_of(here, frames), "--param", "k=0", "dark=dark.npy"
    for options, name in ([], "numpy/plain"), (["--backend=pyopencl"], "pyopencl/ported"):
        assert f"difference/{name}" in apply(*words, *options, "--out=o.npy", "--overwrite")
        assert_allclose(np.load("o.npy"), frames.mean(0) - dark, atol=2e-5)


@pytest.mark.slow
def test_the_command_gives_files_to_the_arguments_that_have_no_value(here):
    x, y = values((40, 60), "f4", 1), values((40, 60), "f4", 2)
    folder_of(here, [x, y])
    files = "--input", "in/f0.npy", "in/f1.npy"
    options = "--param=weight=0.25", "--backend=numba-cpu", "--out=z.npy"
    assert "blend/numba-cpu/ported" in apply("mine.py:blend", *files, *options)
    assert_allclose(np.load("z.npy"), 0.25 * x + 0.75 * y, 1e-6)
    apply("mine.py:doubled", *files, "--out=all/")
    assert_written(here / "all" / "f1", 2 * y)
