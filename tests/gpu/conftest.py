"""Devices for the tests of the GPU code itself, which run whole even where OpenCL is slow."""

import math

import pytest

from tests.conftest import chosen_devices, share_to_run

SEEDS = 60


def pytest_generate_tests(metafunc):
    """Tests with a `seed` get fewer where the suite only samples the devices."""
    if "seed" in metafunc.fixturenames:
        config = metafunc.config
        shares = [share_to_run(config, kind) for kind in chosen_devices(config) if kind != "cpu"]
        metafunc.parametrize("seed", range(math.ceil(SEEDS * min(shares, default=1 / SEEDS))))


def present(request, kind):
    if kind not in chosen_devices(request.config):
        pytest.skip(f"no {kind} device")
    return kind


@pytest.fixture(params=["opencl", "cuda"])
def gpu(request):
    return present(request, request.param)


@pytest.fixture
def opencl(request):
    return present(request, "opencl")


@pytest.fixture
def cuda(request):
    return present(request, "cuda")
