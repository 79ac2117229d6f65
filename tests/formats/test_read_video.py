"""Reading deep, HDR and edited video, as cameras and editors write it."""

import shutil
import subprocess
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from read_files import read

import kernelmatch as km

pytest.importorskip("cv2")
pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")

FRAMES = 1100 + np.arange(3 * 32 * 48, dtype="<u2").reshape(3, 32, 48)
PATTERN = "-f lavfi -i testsrc=size=64x48:rate=10:duration="


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ffmpeg(arguments, data=b""):
    subprocess.run(["ffmpeg", "-v", "error", *arguments.split()], input=data, check=True)
    return arguments.split()[-1]


def test_16_bit_grey_keeps_its_depth():
    path = ffmpeg("-f rawvideo -pix_fmt gray16le -s 48x32 -i - -c:v ffv1 a.avi", FRAMES.tobytes())
    assert_array_equal(km.apply("stack_mean", path), FRAMES[1])
    assert_array_equal(read(path).arrays[0], FRAMES[0])


@pytest.mark.parametrize(
    ("encoding", "bits"),
    [
        ("ffv1 -pix_fmt gray12le", 12),
        ("ffv1 -pix_fmt yuv420p10le", 10),
        ("ffv1 -pix_fmt gbrp16le", 16),
        ("png -pix_fmt rgb48be", 16),
        ("png -pix_fmt gray16be", 16),
    ],
)
def test_a_depth_that_would_be_cut(encoding, bits):
    path = ffmpeg(f"{PATTERN}0.2 -c:v {encoding} a.mov")
    with pytest.raises(km.KernelmatchError, match=f"{bits}-bit samples.*gray16le"):
        km.apply("stack_mean", path)
    assert f"a.mov: {bits}-bit video converted to 8-bit RGB" in read(path, op="hsv").notes


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize(("transfer", "words"), [("arib-std-b67", "HLG"), ("smpte2084", "PQ")])
def test_hdr_gets_a_note(name, transfer, words):
    tags = f"-vf setparams=color_trc={transfer}:color_primaries=bt2020:colorspace=bt2020nc"
    path = ffmpeg(f"{PATTERN}0.2 -pix_fmt yuv420p10le {tags} -color_trc {transfer} {name}")
    assert f"{words} (HDR) video converted" in " ".join(read(path, op="hsv").notes)


def test_a_clip_cut_without_encoding_raises_no_alarm():
    whole = km.apply("most_saturated", ffmpeg(f"{PATTERN}6 -pix_fmt yuv420p a.mp4"))
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert_array_equal(
            km.apply("most_saturated", ffmpeg("-ss 3 -i a.mp4 -c copy b.mp4")), whole[30:]
        )


def test_a_name_that_is_not_utf8():
    try:
        shutil.copy(ffmpeg(f"{PATTERN}0.2 -c:v ffv1 a.avi"), name := "caf\udce9.avi")
    except OSError:
        pytest.skip("this file system has only UTF-8 names")
    with pytest.raises(km.KernelmatchError, match=r"not UTF-8.*rename"):
        read(name, op="hsv")
