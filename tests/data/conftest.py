from pathlib import Path

import pytest

from dglkg.errors import on_command_line


@pytest.fixture(autouse=True)
def flags_in_messages():
    """Messages name options as flags, which are easier to tell from other words than Python's names."""
    before = on_command_line.set(True)
    yield
    on_command_line.reset(before)


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes, exactly as given, to a new file."""

    def write(name: str, content: str | bytes) -> Path:
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
