"""Read a sheet of an Excel or OpenDocument workbook, as the CSV text that it would be saved as."""

import csv
import io
import shlex
import warnings
import zipfile
from pathlib import Path
from typing import Any

from dglkg.data.columns import NoSuchColumn
from dglkg.data.read.cells import cell_text
from dglkg.data.read.delimited import read_delimited
from dglkg.data.read.files import check_unpacked
from dglkg.data.read.table import ReadRequest, TablePart
from dglkg.errors import DglkgError

EXTENSIONS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def split_sheet(path: Path) -> tuple[Path, str | None]:
    """The file and the sheet in `shop.xlsx#Orders`."""
    file, _, sheet = str(path).rpartition("#")
    if Path(file).suffix.lower() in EXTENSIONS and not path.exists():
        return Path(file), sheet
    return path, None


def read_workbook(file: Path, path: Path, sheet: str | None, request: ReadRequest) -> TablePart:
    """Read the sheet that is named; or else the one named after its kind, or the first with its columns."""
    from python_calamine import CalamineError, CalamineWorkbook

    if zipfile.is_zipfile(file):
        check_unpacked(
            path, file.stat().st_size, sum(one.file_size for one in zipfile.ZipFile(file).infolist())
        )
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(file.read_bytes()))
        names = workbook.sheet_names
        if sheet is not None and sheet not in names:
            raise DglkgError(f"{path} has no sheet {sheet!r}; give one of {', '.join(names)}")
        chosen = [sheet] if sheet else [name for name in names if name.casefold() == request.kind.name]
        chosen = chosen or [name for name in names if _sheet(workbook, name).height]
        refusals = []
        for name in chosen:
            rows = _sheet(workbook, name).to_python(skip_empty_area=False)
            try:
                part = _read_sheet(rows, path, request)
            except NoSuchColumn as refusal:
                refusals.append(refusal)
                continue
            if others := [other for other in chosen if other != name]:
                request.report.warnings.append(
                    f"{path} has {len(chosen)} sheets, and only {name!r} was read as the "
                    f"{request.kind.name}; to read another, give it as {shlex.quote(f'{path}#{others[0]}')}"
                )
            return part
    except CalamineError as error:
        raise DglkgError(f"{path} cannot be read as a workbook ({error}); check that it is whole") from None
    raise refusals[0] if refusals else DglkgError(f"{path} is empty; give a workbook with a table in it")


def _sheet(workbook: Any, name: str) -> Any:
    # New versions ask for `load_merged_cells`, which older ones do not take. We use no merged cells.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return workbook.get_sheet_by_name(name)


def _read_sheet(rows: list[list[Any]], path: Path, request: ReadRequest) -> TablePart:
    # Columns that are empty down the left side would shift the positions in a sheet with no header.
    left = min((place for row in rows for place, cell in enumerate(row) if cell != ""), default=0)
    with (text := request.database.new_file()).open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
        writer.writerows([cell_text(cell).replace("\r", "") for cell in row[left:]] for row in rows)
    part = read_delimited(text, str(path), request)
    for role in part.places.keys() & request.kind.required:
        ids = (row[place] for row in rows if (place := left + part.places[role]) < len(row))
        if any(isinstance(number, float) and abs(number) >= 1e15 for number in ids):
            raise DglkgError(
                f"{path}: the {role} column holds numbers of over 15 digits, which a spreadsheet rounds; "
                "export those ids again as text"
            )
    return part
