from types import SimpleNamespace

import pytest
import torch

from openicl_ced.kernels import kernel_path

triton = pytest.importorskip("triton")
CUDA = torch.device("cuda", 0)
uncached = kernel_path.__wrapped__


def pretend(monkeypatch, capability=(9, 0), start=lambda: None):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    driver = SimpleNamespace(active=SimpleNamespace(get_current_target=start))
    monkeypatch.setattr(triton.runtime, "driver", driver)


def test_triton_runs_on_recent_gpus_unless_it_is_turned_off(monkeypatch):
    pretend(monkeypatch, capability=(7, 5))
    assert uncached(CUDA) == "pytorch"
    pretend(monkeypatch)
    assert (uncached(CUDA), uncached(torch.device("cpu"))) == ("triton", "pytorch")
    monkeypatch.setenv("OPENICL_CED_TRITON", "0")
    assert uncached(CUDA) == "pytorch"


def test_a_triton_that_cannot_start_is_passed_over_with_its_reason(monkeypatch):
    def start():
        raise RuntimeError("no C compiler")

    pretend(monkeypatch, start=start)
    with pytest.warns(UserWarning, match="no C compiler"):
        assert uncached(CUDA) == "pytorch"


@pytest.mark.gpu
def test_this_gpu_really_takes_triton():
    assert uncached(CUDA) == "triton"
