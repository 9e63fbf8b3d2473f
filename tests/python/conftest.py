import gc
import os

import pytest
import torch

import fuser

if not torch.cuda.is_available():
    os.environ.setdefault("FUSER_EXECUTOR", "emulator")
ON_GPU = os.environ.get("FUSER_EXECUTOR", "cuda") == "cuda"
torch.set_num_threads(1)
pytest.register_assert_rewrite("checks")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not ON_GPU:
        pytest.skip("needs a GPU")
    if item.get_closest_marker("slow") and os.environ.get("FUSER_SLOW_TESTS") != "1":
        pytest.skip("runs with FUSER_SLOW_TESTS=1")


def pytest_collection_finish():
    # Some tests collect garbage, which is slow over everything that PyTorch has imported.
    import torch._dynamo  # noqa: F401

    gc.freeze()


@pytest.fixture
def device():
    """Where the tensors of generated kernels go: the GPU, or the CPU for the emulator."""
    return "cuda" if ON_GPU else "cpu"


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()
    torch.manual_seed(0)


@pytest.fixture
def log(tmp_path):
    """log("fusion") turns channels on, and returns a function that reads the log."""

    def start(*channels):
        (tmp_path / "log").touch()
        fuser.set_logs(*channels, out=tmp_path / "log")
        return (tmp_path / "log").read_text

    yield start
    fuser.set_logs()
