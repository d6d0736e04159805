"""A real server in its own process, on a free loopback port."""

import json
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import psutil

from tests.support import start


@contextmanager
def running(run, *flags, before="", **variables):
    """Gives the server's `url` and its first `process`. Only that process and its workers are ever ended.

    `before` is Python that the process runs first, such as to shorten one of the `limits`.
    """
    program = f"from dglkg.serving.http import limits\n{before}\nfrom dglkg.cli import main\nmain()"
    words = "-c", program, "serve", run, "--port", 0, "--json", *flags
    process = start(sys.executable, *words, **{"DGLKG_TOKEN": "", **variables})
    try:
        ready = process.stdout.readline()
        assert ready, process.communicate()[1]
        yield SimpleNamespace(
            url=json.loads(ready)["url"], process=process, workers=psutil.Process(process.pid).children
        )
    finally:
        process.terminate()
        process.wait(60)


def repoint(link, target):
    draft = link.with_name("next-link")
    draft.symlink_to(target)
    draft.replace(link)


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)


def metric(text, name):
    """The sum of the samples whose lines start with `name`."""
    return sum(float(line.split()[-1]) for line in text.splitlines() if line.startswith(name))
