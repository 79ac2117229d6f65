"""Any format that rasterio opens is read, so long as it is local data and carries no code."""

import shutil
import socket
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from read_files import read
from real_command import kernelmatch

import kernelmatch as km

rasterio = pytest.importorskip("rasterio")
copy = pytest.importorskip("rasterio.shutil").copy

RAMP = np.tile(np.arange(20, dtype="f4"), (20, 1))
WMS = """<GDAL_WMS><Service name="TMS"><ServerUrl>{url}/${{z}}/${{x}}/${{y}}</ServerUrl></Service>
<DataWindow><UpperLeftX>0</UpperLeftX><UpperLeftY>20</UpperLeftY><LowerRightX>20</LowerRightX>
<LowerRightY>0</LowerRightY><TileLevel>0</TileLevel></DataWindow><BandsCount>1</BandsCount>
<Timeout>1</Timeout></GDAL_WMS>"""


@pytest.fixture(autouse=True)
def ramp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    place = rasterio.Affine(1, 0, 7e5, 0, -1, 4e6)
    with rasterio.open("ramp.tif", "w", "GTiff", 20, 20, 1, "EPSG:32616", place, "float32") as out:
        out.write(RAMP, 1)


@pytest.fixture
def url(monkeypatch):
    """Yield the address of a local listener, which fails the test if anything connects."""
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def vrt(name, source, band="", code="", tag="SourceFilename"):
    Path(name).write_text(
        f'<VRTDataset rasterXSize="20" rasterYSize="20"><VRTRasterBand dataType="Float32" {band}>'
        f'{code}<SimpleSource><{tag} relativeToVRT="1">{source}</{tag}></SimpleSource>'
        "</VRTRasterBand></VRTDataset>"
    )
    return name


@pytest.mark.parametrize(
    ("name", "driver"),
    [("a.vrt", "VRT"), ("a.img", "HFA"), ("a.nc", "netCDF"), ("a.bil", "EHdr"), ("a.dat", "ENVI")],
)
def test_formats_alone_and_in_a_folder(name, driver):
    Path("dem").mkdir()
    copy(Path("ramp.tif").absolute(), f"dem/{name}", driver=driver)
    for given in (f"dem/{name}", "dem"):
        inputs = read(given, op="slope")
        assert_array_equal(inputs.arrays[0], RAMP)
        assert inputs.parameters == {"dx": 1, "dy": 1}
    assert_allclose(km.apply("slope", f"dem/{name}")[1:-1, 1:-1], 45)


@pytest.mark.parametrize(("name", "driver"), [("a.dat", "ENVI"), ("a.bil", "EHdr")])
def test_bare_numbers_that_end_early(name, driver):
    copy("ramp.tif", name, driver=driver)
    Path(name).write_bytes(Path(name).read_bytes()[:-200])
    with pytest.raises(km.KernelmatchError, match="truncated or damaged"):
        read(name)


def test_an_srtm_tile():
    heights = np.full((1201, 1201), 300, ">i2")
    heights[5, 7] = -32768
    heights.tofile("N45E007.hgt")
    inputs = read("N45E007.hgt", op="slope")
    assert np.argwhere(inputs.arrays[0] != 300).tolist() == [[5, 7]]
    assert np.isnan(inputs.arrays[0][5, 7]) and inputs.parameters["dy"] == pytest.approx(
        92.766, 1e-4
    )


def test_one_of_several_variables():
    with (
        rasterio.open("ramp.tif") as one,
        rasterio.open("b.tif", "w", **{**one.meta, "count": 2}) as two,
    ):
        two.write(np.stack([RAMP, 2 * RAMP]))
    copy("b.tif", "b.nc", driver="netCDF")
    with pytest.raises(km.KernelmatchError, match=r"b.nc\[NAME\], from Band1, Band2"):
        read("b.nc")
    assert_array_equal(read("b.nc[Band2]").arrays[0], 2 * RAMP)
    assert_array_equal(read(vrt("a.vrt", 'NETCDF:"b.nc":Band2')).arrays[0], 2 * RAMP)


def test_a_folder_gives_each_raster_once():
    copy("ramp.tif", "mosaic.vrt", driver="VRT")
    copy("ramp.tif", "other.img", driver="HFA")
    Path("log.csv").write_text("x,y,z\n0,0,1\n1,0,2\n0,1,3\n1,1,4\n")
    assert read(".", op="stack_mean").arrays[0].shape == (2, 20, 20)


@pytest.mark.slow
def test_the_tiles_of_a_mosaic_are_never_replaced(tmp_path):
    outer = vrt("outer.vrt", vrt("inner.vrt", "ramp.tif"))
    command = ("apply", "slope", "--input", outer, "--out", "ramp.tif", "--overwrite")
    assert "is an input" in kernelmatch(*command, cwd=tmp_path).stderr


@pytest.mark.parametrize(
    "source",
    ["{}/a.tif", "/vsicurl/{}/a.tif", "/vsizip//vsicurl/{}/a.zip/a.tif", 'NETCDF:"{}/a.nc":z'],
)
@pytest.mark.parametrize("tag", ["SourceFilename", "sourcefilename"])
def test_a_vrt_that_points_to_the_network(url, source, tag):
    inner = vrt("inner.vrt", source.format(url), tag=tag)
    for name in (inner, vrt("outer.vrt", inner)):
        with pytest.raises(km.KernelmatchError, match="not a plain local file"):
            read(name)


def test_a_mask_that_points_to_the_network(url):
    vrt("ramp.tif.msk", f"{url}/a.tif")
    with pytest.raises(km.KernelmatchError, match="not a plain local file"):
        read("ramp.tif")


def test_a_description_of_a_map_server(url):
    Path("server.xml").write_text(WMS.format(url=url))
    for name in ("server.xml", vrt("a.vrt", "server.xml")):
        with pytest.raises(km.KernelmatchError, match=r"no format|no local raster"):
            read(name)


def test_another_format_that_names_a_remote_file(url):
    Path("a.mrf").write_text(
        '<MRF_META><Raster><Size x="20" y="20" c="1"/><Compression>NONE</Compression>'
        f"<DataFile>/vsicurl/{url}/a.til</DataFile><IndexFile>/vsicurl/{url}/a.idx</IndexFile>"
        "</Raster></MRF_META>"
    )
    with pytest.raises(km.KernelmatchError):
        read("a.mrf")


def test_a_vrt_that_carries_code(monkeypatch):
    monkeypatch.setenv("GDAL_VRT_ENABLE_PYTHON", "YES")
    code = (
        "<PixelFunctionLanguage>Python</PixelFunctionLanguage><PixelFunctionType>f"
        "</PixelFunctionType><PixelFunctionCode>open('ran', 'w')</PixelFunctionCode>"
    )
    with pytest.raises(km.KernelmatchError, match="carries code"):
        read(vrt("a.vrt", "ramp.tif", 'subClass="VRTDerivedRasterBand"', code))
    assert not Path("ran").exists()


@pytest.mark.parametrize(("source", "cause"), [("gone.tif", "missing"), ("a.vrt", "to itself")])
def test_a_broken_vrt(source, cause):
    with pytest.raises(km.KernelmatchError, match=cause):
        read(vrt("a.vrt", source))


def test_a_name_that_is_not_utf8():
    try:
        shutil.copy("ramp.tif", name := "caf\udce9.tif")
    except OSError:
        pytest.skip("this file system has only UTF-8 names")
    with pytest.raises(km.KernelmatchError, match=r"not UTF-8.*rename"):
        read(name)
