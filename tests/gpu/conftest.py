"""Devices for the tests of the GPU code itself, which run whole even where OpenCL is slow."""

import pytest

from tests.conftest import chosen_devices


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
