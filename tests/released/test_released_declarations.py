"""What each argument of `km.operation` does, and how plug-ins are found."""

import os
import shutil

import keyword_plugin
import numpy as np
import pytest
from as_released import SCALE, in_process, read_json, values
from astropy.io import fits
from real_command import kernelmatch

import kernelmatch as km

PLUGIN = keyword_plugin.__file__
IMAGE = np.arange(1, 13, dtype=np.float32).reshape(3, 4)


def passes(spoil, dtype=np.float32, **keywords):
    @km.operation(inputs=lambda shape, rng: rng.uniform(100, 120, shape).astype(dtype), **keywords)
    def copy(x):
        return x.copy()

    @km.implementation(copy, backend="numpy")
    def spoiled(device):
        return lambda out, x: np.copyto(out, spoil(x))

    try:
        km.apply(copy, (IMAGE + 100).astype(dtype), implementation=spoiled)
    except km.KernelmatchError:
        return False
    return True


@pytest.mark.parametrize(
    ("keywords", "within", "beyond"),
    [
        ({}, 6 * 2.0**-17, 7 * 2.0**-17),
        ({"ulps": 20}, 20 * 2.0**-17, 21 * 2.0**-17),
        ({"rtol": 1e-4}, 0.009, 0.013),
        ({"atol": 0.01}, 0.009, 0.011),
        ({"atol": lambda x: x * 1e-4}, 0.009, 0.013),
        ({"rtol": 1e-4, "atol": 0.01}, 0.019, 0.023),
        ({"dtype": np.int32}, 0, 1),
    ],
)
def test_tolerances(keywords, within, beyond):
    assert passes(lambda x: x + within, **keywords)
    assert not passes(lambda x: x + beyond, **keywords)


def test_edge_cases_are_checked():
    def spoil(x):
        return np.where(x == 12345, 0, x)

    assert passes(spoil)
    assert not passes(spoil, edge_cases={"rare": lambda shape, rng: np.full(shape, 12345, "f4")})


def test_nodata_must_match_exactly():
    x = np.array([[0, 1], [2, 3]], np.int16)
    result = km.apply("levels", x, plugins=PLUGIN, implementation="one_higher")
    assert result.tolist() == [[0, 2], [3, 4]]
    with pytest.raises(km.KernelmatchError):
        km.apply("levels", x, plugins=PLUGIN, implementation="loses_nodata")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_parameters_are_derived_and_read_from_files(tmp_path):
    for name, exposure in (("x.fits", 30), ("y.fits", 10)):
        fits.writeto(tmp_path / name, IMAGE, fits.Header({"EXPTIME": exposure}))
    result = km.apply("mix", tmp_path / "x.fits", tmp_path / "y.fits", plugins=PLUGIN)
    assert result == pytest.approx(IMAGE + 3 * IMAGE + IMAGE.max())


def test_a_file_goes_via_another_operation_into_named_columns(tmp_path):
    np.save(tmp_path / "x.npy", IMAGE)
    arguments = "--plugin", PLUGIN, "--input", "x.npy", "--out", "peaks.csv"
    assert in_process("apply", "peaks", *arguments, cwd=tmp_path).exit_code == 0
    table = np.genfromtxt(tmp_path / "peaks.csv", delimiter=",", names=True)
    assert (table["first"], table["second"]) == (12, -1)


@pytest.mark.slow
def test_the_reference_preset_follows_the_declaration(tmp_path):
    out = tmp_path / "run.json"
    assert km.verify("mix", plugins=PLUGIN, preset="reference", parameters={"level": 2}, out=out).ok
    natural, other = workloads = read_json(out)["workloads"]
    assert (natural["dataset"], other["dataset"]) == ("natural", "other")
    assert values(workloads, "size", "bytes_moved") == {("24x40", 7 * 24 * 40)}
    assert [float(workload["parameters"]["weight"]) for workload in workloads] == [3, 0.5]
    assert "level 2.0" in natural["notes"]


@pytest.mark.slow
def test_a_package_adds_operations_through_its_entry_point(tmp_path):
    shutil.copy(SCALE, tmp_path / "my_kernels.py")
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[kernelmatch.plugins]\nmine = my_kernels\n")
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(tmp_path)]))
    done = kernelmatch("list", cwd=tmp_path, env={"PYTHONPATH": path})
    assert done.returncode == 0
    assert "for_small" in done.stdout
