"""URLs in and out, on a mock of S3 in this process."""

import os
from unittest import mock

import numpy as np
import pytest
import rasterio
import s3fs
import zarr
from moto.server import ThreadedMotoServer

from poolwright import io, reference
from tests.support.compare import assert_same


@pytest.fixture(scope="module")
def server():
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "mock")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*moto.get_host_and_port()))
        s3fs.S3FileSystem.clear_instance_cache()
        (bucket := s3fs.S3FileSystem()).mkdir("bucket")
        yield bucket
    moto.stop()


@pytest.fixture
def plane(server, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return io.Image.of(rng.integers(0, 256, (20, 30), "uint8"), "YX")


@pytest.mark.parametrize("name", ["a.npy", "a.tif", "a.png", "a.zarr"])
def test_there_and_back(plane, name):
    io.write(plane, url := f"s3://bucket/files/{name}")
    assert_same(np.asarray(io.read(url).data), plane.data)
    with pytest.raises(io.FileError, match="exists"):
        io.write(plane, url)
    with pytest.raises(io.FileError, match="the input"):
        io.write(io.read(url), url, force=True)
    io.write(io.pool(plane, 2), url, force=True)
    assert np.asarray(io.read(url).data).shape == (10, 15)
    assert os.listdir() == []


def test_a_replaced_pyramid_leaves_nothing_stale(server, plane):
    url = "s3://bucket/p.zarr"
    io.write_pyramid(plane, url + "2.zarr", levels=1)
    io.write_pyramid(plane, url, chunks=16, levels=2, ome_version="0.4", labels={"a": plane})
    io.write_pyramid(io.read(url), "local.zarr")
    assert_same(zarr.load("local.zarr/labels/a/0"), plane.data)
    io.write_pyramid(plane, url, levels=1, force=True)
    names = ["0/c/0/0", "0/zarr.json", "1/c/0/0", "1/zarr.json", "zarr.json"]
    assert server.find(url) == [f"bucket/p.zarr/{name}" for name in names]
    assert len(server.find(url + "2.zarr")) == 5
    assert_same(zarr.open_group(url, mode="r")["1"][...], reference.pyramid(plane.data)[0])


def test_a_map_with_its_sidecar(server, plane):
    io.write(plane, "s3://bucket/map.tif")
    server.pipe("bucket/map.tfw", b"30\n0\n0\n-30\n15\n-15\n")
    io.write_pyramid(io.read("s3://bucket/map.tif"), "s3://bucket/cog.tif")
    io.write(io.pool(io.read("s3://bucket/cog.tif"), 2), "local.tif")
    with rasterio.open("local.tif") as result:
        assert result.res == (60, 60)
        assert_same(result.read(1), reference.avg_pool(plane.data, 2))


def test_failures_name_the_url(plane):
    with pytest.raises(io.FileError, match=r"cannot read s3://bucket/absent\.tif"):
        io.read("s3://bucket/absent.tif")
    with pytest.raises(io.FileError, match=r"cannot write s3://absent/a\.zarr"):
        io.write_pyramid(plane, "s3://absent/a.zarr")


def test_a_failed_upload_does_not_open_and_can_be_repeated(plane, monkeypatch):
    io.write_pyramid(plane, url := "s3://bucket/again.zarr", levels=1)
    with monkeypatch.context() as offline, pytest.raises(io.FileError, match="cannot write"):
        offline.setattr(s3fs.S3FileSystem, "_put_file", mock.Mock(side_effect=ConnectionError))
        io.write_pyramid(plane, url, levels=1, force=True)
    with pytest.raises(io.FileError):
        io.read(url)
    io.write_pyramid(plane, url, levels=1, force=True)
    assert_same(np.asarray(io.read(url).data), plane.data)
