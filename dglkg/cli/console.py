"""Print results, tables and messages."""

import json
import logging
import os
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from dglkg.progress import log


def is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def has_several_ranks() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


def plain(text: Any) -> str:
    """Users' text cannot steer the terminal: control characters are shown as escapes."""
    return "".join(repr(char)[1:-1] if unicodedata.category(char) == "Cc" else char for char in str(text))


class Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = "" if record.levelno < logging.WARNING else f"{record.levelname.lower()}: "
        print(label + plain(record.getMessage()), file=sys.stderr, flush=True)


def emit(result: dict[str, Any], as_json: bool) -> None:
    if not is_first_rank():
        return
    for warning in result.get("warnings", []):
        log.warning(warning)
    if as_json:
        print(json.dumps(result))
    else:
        _print_fields({name: value for name, value in result.items() if name != "warnings"}, "")


def _print_fields(fields: dict[str, Any], indent: str) -> None:
    fields = {plain(name): value for name, value in fields.items() if value not in (None, {}, [])}
    width = max(map(len, fields), default=0)
    for name, value in fields.items():
        if isinstance(value, list) and isinstance(value[0], dict):
            value = dict(enumerate(value))
        if isinstance(value, dict):
            print(indent + name)
            _print_fields(value, indent + "  ")
        else:
            print(f"{indent}{name:{width}}  {cell(value)}")


def cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(cell, value))
    if isinstance(value, float) and abs(value) >= 100:
        return f"{value:,.0f}"
    if isinstance(value, float):
        return f"{value:.4f}" if abs(value) >= 1e-3 else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else plain(value)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=None, pad_edge=False)
    for name in header:
        table.add_column(Text(name), overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell(value)) for value in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
