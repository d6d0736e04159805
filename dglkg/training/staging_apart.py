"""Staging in a child of rank 0, so that no rank ever holds the whole graph or table."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from dglkg.config import CONFIGS, Config
from dglkg.errors import DglkgError
from dglkg.training.staging import stage


def stage_apart(config: Config, source: Path, out: Path, ranks: int, resume: bool) -> dict[str, Any]:
    order = [config.model, config.model_dump(mode="json"), str(source), str(out), ranks, resume]
    command = [sys.executable, "-m", __name__, json.dumps(order)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        answer = child.stdout.read() if child.stdout else b""
        code = child.wait()
    if code:
        raise DglkgError(f"preparing the graph failed with exit code {code}; is there memory enough for it?")
    outcome = json.loads(answer.splitlines()[-1])
    if "error" in outcome:
        raise DglkgError(outcome["error"])
    return outcome


def _serve() -> None:
    def end_with_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    model, settings, source, out, ranks, resume = json.loads(sys.argv[1])
    try:
        outcome = stage(CONFIGS[model](**settings), Path(source), Path(out), ranks, resume)
    except (DglkgError, OSError) as error:
        outcome = {"error": str(error)}
    print(json.dumps(outcome))


if __name__ == "__main__":
    _serve()
