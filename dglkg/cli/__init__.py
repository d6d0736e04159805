"""The command line: parse, call one function, print. Heavy imports wait inside the commands."""

import io
import logging
import os
import signal
import sys
import threading

import typer

from dglkg.cli import data_commands, demo, experiment_commands, inspect_commands, run_commands, train_commands
from dglkg.cli.console import Stderr, is_first_rank
from dglkg.errors import DglkgError, RankLost, on_command_line
from dglkg.progress import log

app = typer.Typer(
    help="Train explainable knowledge-graph recommenders on DGL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    data_commands.fetch,
    data_commands.prepare,
    data_commands.partition,
    data_commands.paths,
    experiment_commands.evaluate,
    experiment_commands.compare,
    experiment_commands.tune,
    run_commands.recommend,
    run_commands.similar,
    run_commands.score,
    run_commands.explain,
    run_commands.report,
    run_commands.export,
    run_commands.serve,
    train_commands.update,
    inspect_commands.info,
    inspect_commands.doctor,
):
    app.command()(command)
app.add_typer(train_commands.app, name="train")


def _repeat_lost_signal(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception that a signal raises inside a finaliser, so send the signal again soon."""
    if number := {SystemExit: signal.SIGTERM, KeyboardInterrupt: signal.SIGINT}.get(lost.exc_type):
        threading.Timer(0.05, os.kill, (os.getpid(), number)).start()
    else:
        sys.__unraisablehook__(lost)


def main() -> None:
    # Where the terminal's encoding lacks a character of some name, print it as an escape.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    log.handlers, log.propagate = [Stderr()], False
    log.setLevel(logging.INFO if is_first_rank() else logging.ERROR)
    # Make SIGTERM raise an exception, as Ctrl-C does, so that drafts are removed and the lock is released.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    usual_hook, sys.unraisablehook = sys.unraisablehook, _repeat_lost_signal
    before = on_command_line.set(True)
    try:
        app(prog_name="dglkg")
    except (DglkgError, OSError) as error:
        log.error(error)
        sys.exit(1 if isinstance(error, RankLost) else 2)
    except SystemError as error:
        # When a signal arrives in compiled code, numba wraps the exception that it raised.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt):
            sys.exit(128 + signal.SIGINT)
        if isinstance(cause, SystemExit):
            sys.exit(cause.code)
        raise
    finally:
        on_command_line.reset(before)
        sys.unraisablehook = usual_hook
