"""The errors that dglkg raises, and the words for options in their messages."""

import shlex
from contextvars import ContextVar

# The command line sets this, so that a message names a flag where its reader typed one.
on_command_line = ContextVar("on_command_line", default=False)


class DglkgError(Exception):
    """A mistake that the user can fix. The message names the cause and the remedy."""


class RankLost(DglkgError):
    """Another rank died or stopped answering, which is not the user's mistake."""


def option(name: str, value: object = None) -> str:
    """An option as the caller would type it: `--split-by item` in a shell, `split_by='item'` in Python."""
    if on_command_line.get():
        flag = "--" + name.replace("_", "-")
        return flag if value is None or value is True else f"{flag} {shlex.quote(str(value))}"
    return name if value is None else f"{name}={value!r}"
