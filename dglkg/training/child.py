"""Call a function in a child process, whose memory goes back to the system when it ends."""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any

from dglkg.errors import DglkgError, on_command_line


def call_in_child(function: Callable[[Any], Any], argument: Any) -> Any:
    """`function(argument)`. All three travel by pickle, over pipes between us and our own child.

    `multiprocessing` would import the user's script again in the child, and so start its training twice.
    """
    command = [sys.executable, "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdin and child.stdout
        pickle.dump((function, argument, on_command_line.get()), child.stdin)
        child.stdin.flush()
        answer = child.stdout.read()
        code = child.wait()
    if code:
        raise DglkgError(f"preparing the graph failed with exit code {code}; is there enough memory for it?")
    outcome = pickle.loads(answer)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _end_with_parent() -> None:
    os.read(0, 1)  # This returns when the parent's end of the pipe closes.
    os._exit(1)


def _main() -> None:
    # Keep the pipe for the answer, and send whatever a library prints to stderr.
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)
        function, argument, flags = pickle.load(sys.stdin.buffer)
        on_command_line.set(flags)
        threading.Thread(target=_end_with_parent, daemon=True).start()
        try:
            outcome = function(argument)
        except (DglkgError, OSError) as error:
            outcome = error
        pickle.dump(outcome, answer)


if __name__ == "__main__":
    _main()
