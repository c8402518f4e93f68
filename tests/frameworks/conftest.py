def pytest_generate_tests(metafunc):
    """`place` is each chosen device that PyTorch can put a tensor on."""
    if "place" in metafunc.fixturenames:
        import torch

        present = ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",)
        metafunc.parametrize("place", [d for d in metafunc.config.option.devices if d in present])
