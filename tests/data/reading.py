"""A table as the reader gives it, before anything is made of its rows."""

from dataclasses import replace

from dglkg.data.database import open_database
from dglkg.data.hints import check_unused_columns
from dglkg.data.kinds import KINDS
from dglkg.data.options import Options
from dglkg.data.read.reader import read_table
from dglkg.data.read.table import ReadRequest
from dglkg.data.report import Report
from dglkg.data.times import read_times


def read(source, kind="interactions", extra=(), earlier_format=None, **given):
    """A list of cells for each role, with times as seconds; and the `warnings` and the `date_format`."""
    options, report, found = Options.of(**given), Report(), {}
    with open_database() as database:
        request = ReadRequest(database, replace(KINDS[kind], extra=extra), options, report, options.columns)
        table = read_table(source, request)
        columns = {role: f'"{role}"' for part in table.parts for role in part.places}
        if table.has("timestamp"):
            times = read_times(database, table, options.date_format, earlier_format)
            columns["timestamp"], found["date_format"] = times
        found |= {role: database.column(f"SELECT {sql} FROM {table.view}") for role, sql in columns.items()}
    if kind == "interactions":
        check_unused_columns(table, options, report)
    return found | {"warnings": report.warnings}
