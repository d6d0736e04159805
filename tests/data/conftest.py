from pathlib import Path

import pytest


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes, exactly as given, to a new file."""

    def write(name: str, content: str | bytes) -> Path:
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
