"""The log of the lists that were shown. It names no user, so an erasure has nothing to remove from it."""

import json
import os
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

LINE_START = b'{"time":'


def append_answer(path: Path, route: str, answer: Mapping[str, Any], rows: list[dict[str, Any]]) -> None:
    """Add one whole line, or none. The file is opened for each, so it may be renamed at any time."""
    line = {
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "request": answer["request"],
        "run": answer["run"],
        "route": route,
        "items": [row["item"] for row in rows],
        "fallback": any(row.get("fallback") for row in rows),
    }
    text = json.dumps(line, separators=(",", ":")).encode() + b"\n"
    with path.open("ab", buffering=0) as file:  # One write to such a file never mixes with another worker's.
        if (written := file.write(text)) < len(text):
            os.ftruncate(file.fileno(), file.tell() - written)
            raise OSError("there is no room for the line")
