from contextlib import suppress

import pytest

with suppress(ImportError):
    import jax

    jax.config.update("jax_num_cpu_devices", 4)  # no test has looked for devices yet


def pytest_generate_tests(metafunc):
    if "platform" in metafunc.fixturenames:
        from tests.conftest import chosen_devices

        kinds = [kind for kind in chosen_devices(metafunc.config) if kind != "opencl"]
        metafunc.parametrize("platform", kinds, indirect=True)


@pytest.fixture
def platform(request):
    """Each chosen platform that is present, as JAX's default for the test."""
    try:
        device = jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip(f"JAX was installed without {request.param}")
    with jax.default_device(device):
        yield request.param
