"""`km.apply` and `kernelmatch apply`."""

import logging
import shutil

import numpy as np
import pytest
import scale_plugin
from as_released import ONE_SIZE, SCALE, TWO_SIZES, in_process
from astropy.io import fits
from real_command import kernelmatch
from scale_plugin import author_of

import kernelmatch as km

SMALL, LARGE = (np.random.default_rng(0).random(shape, np.float32) for shape in ((8, 8), (64, 48)))


@pytest.fixture
def apply(tmp_path):
    np.save(tmp_path / "x.npy", SMALL)

    def command(*more):
        arguments = "scale", "--plugin", SCALE, "--input", "x.npy", "--out", "out.npy", *more
        return kernelmatch("apply", *arguments, cwd=tmp_path).returncode

    return command


@pytest.mark.parametrize(
    ("keywords", "author"),
    [
        ({"implementation": "for_large"}, "for_large"),
        ({"implementation": "scale/numpy/plain"}, "plain"),
        ({"implementation": "plain", "backend": "numpy", "device": 0}, "plain"),
        ({"implementation": "plain", "backend": "numpy", "device": "cpu"}, "plain"),
        ({"from_run": str(ONE_SIZE), "backend": None, "implementation": None}, "plain"),
        ({"from_run": TWO_SIZES, "device": None}, "for_small"),
    ],
)
def test_keywords_choose_the_implementation(keywords, author):
    result = km.apply("scale", SMALL, plugins=SCALE, factor=3, **keywords)
    assert type(result) is np.ndarray
    assert (result.shape, result.dtype) == (SMALL.shape, np.float32)
    assert author_of(result, 3 * SMALL) == author


def test_a_run_gives_its_fastest_at_the_nearest_size():
    result = km.apply("scale", LARGE, plugins=[str(SCALE)], from_run=km.load(TWO_SIZES))
    assert author_of(result, 2 * LARGE) == "for_large"


def test_decorated_functions_serve_as_arguments_and_as_plugins():
    scale, for_large = scale_plugin.scale, scale_plugin.for_large
    for result in (
        km.apply(scale, SMALL, implementation=for_large),
        km.apply(scale, SMALL, plugins=for_large),
        km.apply("scale", SMALL, plugins=[scale, for_large]),
    ):
        assert author_of(result, 2 * SMALL) == "for_large"


def test_a_folder_of_plugins_and_a_file_for_an_array(tmp_path):
    (tmp_path / "kernels").mkdir()
    shutil.copy(SCALE, tmp_path / "kernels")
    np.save(path := tmp_path / "x.npy", SMALL)
    result = km.apply("scale", str(path), plugins=tmp_path / "kernels", implementation="plain")
    assert result == pytest.approx(2 * SMALL)


def test_inputs_go_by_name_and_a_number_is_a_uniform_image():
    flat = np.ones_like(SMALL)
    result = km.apply("calibrate", SMALL + 10, flat=flat, dark=2, bias=SMALL, dark_scale=0.5)
    assert result == pytest.approx(9 * flat)


def test_the_choice_is_logged(caplog):
    with caplog.at_level(logging.INFO, logger="kernelmatch"):
        km.apply("log10", SMALL)
    assert "log10/numpy/" in caplog.text


@pytest.mark.parametrize(
    "keywords",
    [
        {"implementation": "wrong"},
        {"implementation": "raises"},
        {"implementation": "no-such"},
        {"backend": "no-such"},
        {"no_such_parameter": 1},
    ],
    ids=str,
)
def test_bad_input_and_bad_kernels_raise_the_public_error(keywords):
    with pytest.raises(km.KernelmatchError):
        km.apply("scale", SMALL, plugins=SCALE, **keywords)


@pytest.mark.slow
def test_the_command_replaces_a_result_only_when_told_to(apply, tmp_path):
    chosen = "--backend", "numpy", "--implementation", "for_large", "--device", "0"
    assert apply(*chosen, "--param", "factor=3") == 0
    assert apply("--from", TWO_SIZES) == 2
    assert author_of(np.load(tmp_path / "out.npy"), 3 * SMALL) == "for_large"
    assert apply("--from", ONE_SIZE, "--overwrite") == 0
    assert author_of(np.load(tmp_path / "out.npy"), 2 * SMALL) == "plain"


@pytest.mark.slow
def test_a_wrong_kernel_exits_1_and_writes_nothing(apply, tmp_path):
    assert apply("--implementation", "wrong") == 1
    assert not (tmp_path / "out.npy").exists()


def test_several_files_and_named_inputs_go_to_a_folder(tmp_path):
    for name, added in (("a", 5), ("b", 7), ("bias", 0)):
        fits.writeto(tmp_path / f"{name}.fits", SMALL + added)
    command = "calibrate --input a.fits b.fits --param bias=bias.fits dark=0 flat=1 --out done/"
    assert in_process("apply", *command.split(), cwd=tmp_path).exit_code == 0
    for name, added in (("a", 5), ("b", 7)):
        assert fits.getdata(tmp_path / "done" / f"{name}.fits") == pytest.approx(added)
