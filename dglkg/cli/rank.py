"""One rank of a job that `launch/several-hosts.sh` started: `python -m dglkg.cli.rank train ...`.

torchrun repeats the same command after any failure. This decides for each attempt whether it resumes or
overwrites, and keeps torchrun from repeating a user's mistake.
"""

import os
import signal
import sys
from pathlib import Path

from dglkg.cli import main
from dglkg.storage import checksum

MISTAKE = 2  # the exit code of the command line


def old_run_remains() -> bool:
    """Whether the job was told to overwrite a run, and no attempt has replaced that run yet."""
    manifest = Path(os.environ.get("DGLKG_OLD_MANIFEST", ""))
    return manifest.is_file() and checksum(manifest) == os.environ["DGLKG_OLD_CHECKSUM"]


if __name__ == "__main__":
    sys.argv.append("--overwrite" if old_run_remains() else "--resume")
    try:
        main()
    except SystemExit as end:
        if end.code != MISTAKE:
            raise
        # torchrun sees a success and does not restart. The script, told by this signal, exits with 2.
        os.kill(int(os.environ["DGLKG_LAUNCHER"]), signal.SIGUSR1)
