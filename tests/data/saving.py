"""Write a table of text in each format that `prepare` reads."""

import csv
import gzip
import io
import json
import zipfile
from functools import partial
from xml.sax.saxutils import escape

import pandas as pd

OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
PACKAGE = "http://schemas.openxmlformats.org/package/2006/relationships"


def delimited(header, rows, separator=",", **dialect) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter="\x1f", **dialect).writerows([header, *rows])
    return text.getvalue().replace("\x1f", separator).encode()


def workbook(**sheets) -> bytes:
    """An Excel file with a list of rows for each sheet. A cell is text or a number."""

    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t xml:space="preserve">{escape(value)}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    listed = "".join(
        f'<sheet name="{name}" sheetId="{n}" r:id="{name}"/>' for n, name in enumerate(sheets, 1)
    )
    targets = "".join(
        f'<Relationship Id="{name}" Type="{OFFICE}/worksheet" Target="worksheets/{name}.xml"/>'
        for name in sheets
    )
    main = f'<Relationship Id="main" Type="{OFFICE}/officeDocument" Target="xl/workbook.xml"/>'
    files = {
        "_rels/.rels": f'<Relationships xmlns="{PACKAGE}">{main}</Relationships>',
        "xl/workbook.xml": f'<workbook xmlns:r="{OFFICE}"><sheets>{listed}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": f'<Relationships xmlns="{PACKAGE}">{targets}</Relationships>',
    }
    for name, rows in sheets.items():
        body = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
        files[f"xl/worksheets/{name}.xml"] = f"<worksheet><sheetData>{body}</sheetData></worksheet>"
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def records(header, rows) -> list[dict]:
    return [dict(zip(header, row, strict=True)) for row in rows]


quoted = partial(delimited, quoting=csv.QUOTE_ALL)
# For each file name, a function from a header and rows to the file's bytes.
FORMATS = {
    "table.csv": quoted,
    "table.tsv": partial(delimited, separator="\t", lineterminator="\n"),
    "table.dat": partial(quoted, separator="::"),
    "table.txt": partial(quoted, separator=";", doublequote=False, escapechar="\\"),
    "table.parquet": lambda header, rows: pd.DataFrame(rows, columns=header).to_parquet(),
    "table.json": lambda header, rows: json.dumps(records(header, rows), indent=1).encode(),
    "table.jsonl.gz": lambda header, rows: gzip.compress(
        "\n".join(map(json.dumps, records(header, rows))).encode()
    ),
    "table.xlsx": lambda header, rows: workbook(Sheet1=[header, *rows]),
}
