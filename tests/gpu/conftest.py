"""Devices for the tests of the GPU code itself, which run whole even where OpenCL is slow."""

import pytest

from tests.conftest import chosen_devices

SEEDS = 60


def pytest_generate_tests(metafunc):
    """Tests with a `seed` are sampled where the device is slow."""
    if "seed" in metafunc.fixturenames:
        seeds = [pytest.param(seed, marks=pytest.mark.device) for seed in range(SEEDS)]
        metafunc.parametrize("seed", seeds)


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
