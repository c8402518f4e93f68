"""A real cluster on loopback: two worker processes, which compile their own kernels."""

import os
from pathlib import Path

import dask.array as da
import distributed
import numpy as np
import pytest
import zarr

import poolwright as pw
from poolwright import reference
from poolwright.cli.main import main
from poolwright.io import blocks
from tests.support.compare import assert_conforms, assert_same


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "silence_logs": 50}
    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        dashboard_address=None, scheduler_kwargs=loopback, **options
    ) as cluster:
        yield cluster


def test_a_worker_killed_mid_run(cluster, rng, tmp_path):
    x, mark = rng.integers(0, 256, (32, 32), "uint8"), tmp_path / "died"

    def die_once(chunk, block_id=None):
        if block_id == (2, 2) and not mark.exists():
            mark.write_text(str(os.getpid()))
            os._exit(9)
        return chunk

    lazy = da.from_array(x, 8).map_blocks(die_once, meta=x[:0, :0])
    window = {"stride": 2, "return_indices": True}
    with distributed.Client(cluster) as client:
        peaks, mean = da.compute(pw.max_pool(lazy, 3, **window), pw.avg_pool(lazy, "global"))
        assert int(mark.read_text()) not in [
            os.getpid(),
            *client.run(os.getpid, on_error="ignore").values(),
        ]
    assert_conforms(peaks, "max_pool", x, 3, **window)
    assert_conforms(mean, "avg_pool", x, "global")


def test_the_command_on_a_cluster(cluster, rng, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)  # which is not the workers' folder
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 256)
    x, there = rng.integers(0, 256, (32, 32), "uint8"), ["--scheduler", cluster.scheduler_address]
    np.save("in.npy", x)
    before = cluster.scheduler.n_tasks
    assert main(["pyramid", "in.npy", "out.zarr", "--levels", "1", "--chunks", "8", *there]) == 0
    assert (
        main(["pool", "out.zarr", "out.npy", "--kernel", "2", "--rounding", "half_even", *there])
        == 0
    )
    assert cluster.scheduler.n_tasks > before
    assert_same(
        [zarr.open_array("out.zarr/1")[...], np.load("out.npy")], reference.pyramid(x)[:1] * 2
    )

    Path("out.zarr/0/c/1/1").write_text("damaged")
    assert main(["pool", "out.zarr", "again.npy", "--kernel", "2", *there]) == 1
    assert "cannot read out.zarr" in capsys.readouterr().err
    assert sorted(os.listdir()) == ["in.npy", "out.npy", "out.zarr"]
