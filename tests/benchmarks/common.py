"""Timing, peak memory and printing for the benchmarks."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch

import dglkg  # noqa: F401  Its setting for huge pages serves the comparisons too.


def options(doc, *positional, threads=2, **flags):
    parser = argparse.ArgumentParser(description=doc)
    for name in positional:
        parser.add_argument(name)
    for name, default in {"threads": threads, "device": "cpu", "only": "", **flags}.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
    chosen = parser.parse_args()
    torch.set_num_threads(chosen.threads)
    return chosen


def seconds(work):
    start = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def median_seconds(work, repeats, warm_up=1):
    return statistics.median([seconds(work) for _ in range(warm_up + repeats)][warm_up:])


def peak_mb():
    """Of this process alone; getrusage would count its parent's memory too."""
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def apart(name):
    """Run this benchmark again with --only NAME, so that the peak memory is that contender's own."""
    command = [sys.executable, "-m", sys.modules["__main__"].__spec__.name, *sys.argv[1:], "--only", name]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def answer(**figures):
    gpu = {"gpu MB": torch.cuda.max_memory_allocated() / 2**20} if torch.cuda.is_initialized() else {}
    print(json.dumps({**figures, "peak MB": peak_mb(), **gpu}))


def torchrun(ranks):
    """The arguments for `python` that start this many ranks on loopback."""
    return ["-m", "torch.distributed.run", "--nproc-per-node", ranks, "--master-addr", "127.0.0.1"]


def command(*words, **variables):
    """Run `python WORDS`. Returns its JSON, wall and CPU seconds, and the peak of its largest process."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, words)], stdout=subprocess.PIPE, env=os.environ | variables
    )
    out = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{words} failed")
    cost = {"wall s": time.perf_counter() - start, "CPU s": usage.ru_utime + usage.ru_stime}
    return json.loads(out), {**cost, "peak MB": usage.ru_maxrss / 1024}


def show(rows):
    """A Markdown table of {row: {column: figure}}."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))

    def cell(value):
        return value if isinstance(value, str) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"

    print("\n| | " + " | ".join(columns) + " |\n|" + " --- |" * (len(columns) + 1))
    for name, row in rows.items():
        print(f"| {name} | " + " | ".join(cell(row.get(column, "")) for column in columns) + " |", flush=True)
