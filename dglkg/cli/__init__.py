"""The command line: parse, call one function, print. Heavy imports wait inside the commands."""

import logging
import signal
import sys

import typer

from dglkg.cli import data_commands, demo, graph_commands, inspect_commands, serve_commands, train_commands
from dglkg.cli.console import Stderr, is_first_rank
from dglkg.errors import DglkgError, RankLost
from dglkg.progress import log

app = typer.Typer(
    help="Train explainable knowledge-graph recommenders (KGAT and KPRN) on DGL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    data_commands.fetch,
    data_commands.prepare,
    graph_commands.partition,
    graph_commands.paths,
    serve_commands.evaluate,
    serve_commands.recommend,
    serve_commands.similar,
    serve_commands.score,
    serve_commands.explain,
    serve_commands.report,
    serve_commands.export,
    inspect_commands.info,
    inspect_commands.doctor,
):
    app.command()(command)
app.add_typer(train_commands.app, name="train")


def main() -> None:
    log.handlers, log.propagate = [Stderr()], False
    log.setLevel(logging.INFO if is_first_rank() else logging.ERROR)
    # Like Ctrl-C, it unwinds, so that drafts are removed and the lock is released.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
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
