import os
import signal

import pytest
import torch
from helpers import write_toy_data
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)  # the networks are tiny


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """An empty working folder, cache and W&B account. Lightning leaves variables behind, so they are reset."""
    before, handler = dict(os.environ), signal.getsignal(signal.SIGINT)
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("WANDB_", "PL_"))]:
        del os.environ[name]
    os.environ.update(SSL_MISMATCH_CACHE=str(tmp_path / "cache"), NETRC=str(tmp_path / "netrc"), OMP_NUM_THREADS="1")
    yield
    os.environ.clear()
    os.environ.update(before)
    signal.signal(signal.SIGINT, handler)


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    return write_toy_data(tmp_path_factory.mktemp("toy") / "toy.npz")
