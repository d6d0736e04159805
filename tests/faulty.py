"""The command line, with one fault: `faulty.py FAULT RANK MARKER dglkg-arguments...`.

The fault strikes that rank in the second epoch, unless the file MARKER shows that it has struck already.
"""

import os
import resource
import signal
import sys
from pathlib import Path

from dglkg.cli import main
from dglkg.training import adam, loop

fault, rank, marker = sys.argv[1], sys.argv[2], Path(sys.argv[3])
del sys.argv[1:4]
write_shard, descend = loop.write_shard, adam.Adam.descend
saved = []


def strikes(kind):
    due = kind == fault and len(saved) == 2 and rank == os.environ.get("RANK", "0") and not marker.exists()
    if due:
        marker.touch()
    return due


def faulty_write(path, *arguments, **options):
    if strikes("full-disk"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
    checksum = write_shard(path, *arguments, **options)
    if strikes("kill-in-checkpoint"):
        os.truncate(path, 100)
        os.kill(os.getpid(), signal.SIGKILL)
    saved.append(path)
    return checksum


def faulty_descend(self, loss, *arguments):
    if strikes("kill-in-step"):
        os.kill(os.getpid(), signal.SIGKILL)
    return descend(self, loss * float("nan") if strikes("nan") else loss, *arguments)


loop.write_shard, adam.Adam.descend = faulty_write, faulty_descend
main()
