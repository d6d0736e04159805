"""Sizes, a container's limits, and linked folders."""

import os

import psutil
import pytest

import dglkg
from dglkg import resources
from dglkg.data.options import Options
from dglkg.graph.devices import default_threads


@pytest.mark.parametrize(
    ("size", "count"),
    [("2GB", 2 * 2**30), ("1.5 GiB", 3 * 2**29), ("500m", 500 * 2**20), ("10B", 10), (4096, 4096)],
)
def test_sizes_are_read(size, count):
    assert resources.parse_size(size) == count
    assert resources.parse_size(resources.format_size(count)) >= count


@pytest.mark.parametrize("size", ["2", "lots", "-1GB", "0MB", "", 0, "2GB3"])
def test_a_bad_size_is_refused(size):
    with pytest.raises(dglkg.DglkgError, match="memory is a size such as"):
        resources.parse_size(size)


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Pretends that the host has 8 cores, and writes the files of its control groups."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setattr("torch.get_num_threads", lambda: 8)
    monkeypatch.setattr(resources, "CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(resources, "OWN_GROUPS", tmp_path / "own")

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    return write


def version_1(quota):
    files = {"cpu,cpuacct/cpu.cfs_quota_us": quota, "cpu,cpuacct/cpu.cfs_period_us": "100000"}
    return {"own": "4:cpu,cpuacct:/docker/abc", **files}


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"own": "0::/", "cpu.max": "max 100000"}, 8),
        ({"own": "0::/", "cpu.max": "50000 100000"}, 1),
        ({"own": "0::/job/step", "job/cpu.max": "450000 100000", "job/step/cpu.max": "max 100000"}, 4),
        (version_1("200000"), 2),
        (version_1("-1"), 8),
    ],
)
def test_a_cpu_quota_limits_the_threads(container, files, cores):
    container(files)
    assert (default_threads(), default_threads(local_ranks=2)) == (cores, max(1, cores // 2))


def test_a_memory_limit_counts(container):
    container({"own": "0::/job", "memory.max": "max", "job/memory.max": "1000000"})
    assert resources.usable_memory() == 1_000_000


def test_memory_that_was_freed_between_live_blocks_goes_back_to_the_system():
    blocks = [b"x" * 50_000 for _ in range(2_000)]
    blocks = blocks[::20]  # These lie all over the heap, so it cannot simply shrink.
    before = psutil.Process().memory_info().rss
    resources.release_free_memory()
    assert before - psutil.Process().memory_info().rss > 50 * 2**20


@pytest.mark.parametrize(("size", "count"), [("2GB", 2**31), ("256mb", 2**28), ("1.5 GiB", 3 * 2**29)])
def test_a_size_has_one_meaning(size, count):
    assert Options.of(memory=size).memory_bytes() == resources.parse_size(size) == count
