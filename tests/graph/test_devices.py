"""A GPU that torch cannot use must not go unnoticed."""

import pytest
import torch

import dglkg
from dglkg.distributed.group import connect
from dglkg.graph import devices


@pytest.fixture
def warnings(tmp_path, monkeypatch):
    """Pretends that the host has a GPU and torch cannot use it. Gives the warnings that are logged."""
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(devices, "DEVICE_FILES", tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("DGLKG_REQUIRE_GPU", raising=False)
    logged = []
    monkeypatch.setattr(devices.log, "warning", logged.append)
    devices._warn_once.cache_clear()
    return logged


def test_an_unusable_gpu_is_one_warning(warnings):
    assert [devices.choose_device("auto").type for _ in range(2)] == ["cpu", "cpu"]
    assert len(warnings) == 1 and "has a GPU" in warnings[0] and "using the CPU" in warnings[0]


def test_no_warning_if_the_gpu_is_not_wanted_or_absent(warnings, monkeypatch, tmp_path):
    devices.choose_device("cpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    devices.choose_device("auto")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    (tmp_path / "nvidia0").unlink()
    devices.choose_device("auto")
    assert warnings == []


def test_an_unusable_gpu_is_an_error_if_one_is_required(warnings, monkeypatch):
    with pytest.raises(dglkg.DglkgError, match="has a GPU"):
        devices.choose_device("cuda")
    monkeypatch.setenv("DGLKG_REQUIRE_GPU", "1")
    with pytest.raises(dglkg.DglkgError, match="has a GPU.*device='cpu'"):
        devices.choose_device("auto")
    assert devices.choose_device("cpu").type == "cpu"


def test_the_cpu_is_chosen_without_touching_cuda(monkeypatch):
    """The server forks afterwards, and CUDA does not survive a fork."""
    monkeypatch.setattr(torch, "cuda", None)
    assert devices.choose_device("cpu").type == connect("cpu").device.type == "cpu"


def test_a_ranks_child_process_does_not_try_the_gpu_again(monkeypatch):
    """A GPU in exclusive mode would refuse the child."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(devices, "_kernel_fault", lambda gpu: "the device is busy")
    monkeypatch.setenv(devices.GPU_FAULT_VARIABLE, "")
    assert devices.choose_device("cuda") == torch.device("cuda", 0)
