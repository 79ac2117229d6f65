"""Bad usage is refused with a message that names it, and with exit status 2."""

import pytest
from real_command import kernelmatch, refusal_of

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run log1O", "did you mean log10"),
        ("run log10 --backend cuda", "there is no backend 'cuda'"),
        ("run log10 --size 12", "height x width"),
        ("run gemm --size 4x4", "write m x n x k"),
        ("run slope --param dx=1 --param dx=2", "--vary dx=1,2"),
        ("run slope --param dx=1 --vary dx=2,3", "both set and varied"),
        ("run slope --vary dz=2,3", "has no parameter 'dz'"),
        ("run gemm --vary dtype=float32,float", "cannot make inputs with dtype=float"),
        ("run log10 --size 0x4", "height x width"),
        ("run log10 --scope total", "there is no scope"),
        ("run log10 --implementation fast", "there is no implementation 'fast'"),
        ("run log10 --dataset photo", "there is no dataset 'photo'"),
        ("run slope --param dz=3", "has no parameter 'dz'"),
        ("run slope --param dx=wide", "must be a number"),
        ("run slope --param dx=1,2", "use --vary dx=1,2"),
        ("run slope --vary dtype=float32,float64", "generator a keyword-only dtype"),
        ("run log10 --input absent.fits", "absent.fits"),
        ("run log10 --plugin absent.py", "does not exist"),
        ("run log10 --out .", "is a folder"),
        ("run log10 --backend pyopencl --device 99", "matches --device 99"),
        ("export absent.json", "cannot read"),
    ],
)
def test_bad_usage_is_named_and_writes_nothing(tmp_path, arguments, message):
    assert message in refusal_of(arguments, tmp_path)
    assert not any(tmp_path.iterdir())


def test_a_second_backend_after_one_option_is_named_as_a_backend(tmp_path):
    words = "run mine.py:f --input a.npy --backend numpy numba-cpu"
    assert "say --backend numba-cpu" in refusal_of(words, tmp_path)


def test_a_refusal_is_printed_and_has_status_2(tmp_path):
    done = kernelmatch("run", "log1O", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (2, f"Error: {refusal_of('run log1O', tmp_path)}\n")
    assert not any(tmp_path.iterdir())


def test_a_backend_that_was_asked_for_must_run(tmp_path):
    asked = ("--backend", "cupy", "--backend", "numpy", "--size", "8x8")
    done = kernelmatch("verify", "log10", *asked, cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 2 and "--backend cupy could not run" in done.stderr
