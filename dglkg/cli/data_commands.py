"""The commands that get data in: `fetch` and `prepare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from dglkg.cli.console import Json, Overwrite, emit
from dglkg.errors import DglkgError
from dglkg.storage import check_folder


def _table(text: str) -> Any:
    return typer.Option(help=text, metavar="FILE", rich_help_panel="Tables (CSV, TSV or Parquet)")


def _keeping(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Filters and splits")


def _reading(text: str, metavar: str | None, *flags: str) -> Any:
    return typer.Option(*flags, help=text, metavar=metavar, rich_help_panel="Columns and formats")


def prepare(
    out: Annotated[Path, typer.Option(help="The DATA folder to write.", metavar="DATA")],
    folder: Annotated[Path | None, typer.Argument(help="A folder in KGAT's or RecBole's layout.")] = None,
    interactions: Annotated[Path | None, _table("user, item; optional rating or label, timestamp.")] = None,
    valid: Annotated[Path | None, _table("Your own validation interactions.")] = None,
    test: Annotated[Path | None, _table("Your own test interactions.")] = None,
    triples: Annotated[Path | None, _table("head, relation, tail.")] = None,
    links: Annotated[Path | None, _table("item, entity: which entity each item is.")] = None,
    entities: Annotated[Path | None, _table("id; optional type, name.")] = None,
    items: Annotated[Path | None, _table("The item's id first, then its name and attributes.")] = None,
    item_name: Annotated[str | None, _reading("The items table's column of names.", "COLUMN")] = None,
    attributes: Annotated[str, _reading("Its columns that become relations.", "COLUMN[:TYPE],...")] = "",
    column: Annotated[
        list[str] | None, _reading("An unusual heading, such as user=Account. Repeatable.", "ROLE=HEADING")
    ] = None,
    no_header: Annotated[
        bool, _reading("Read files with no header by position.", None, "--no-header")
    ] = False,
    encoding: Annotated[str, _reading("The encoding of text files.", "NAME")] = "utf-8",
    date_format: Annotated[str | None, _reading("How dates are written, such as %d/%m/%Y.", "FORMAT")] = None,
    split: Annotated[str, _keeping("Shares of training, validation and test.", "T/V/T")] = "80/10/10",
    split_by: Annotated[
        str, _keeping("Hold out random interactions, each user's latest, or whole items.", "random|time|item")
    ] = "random",
    seed: Annotated[int, _keeping("The seed of the split.", "S")] = 0,
    min_rating: Annotated[float | None, _keeping("Keep ratings of at least this.", "R")] = None,
    min_count: Annotated[
        int, _keeping("Keep users and items with K interactions or more (k-core).", "K")
    ] = 0,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Turn your tables, or a KGAT or RecBole folder, into a DATA folder to train on."""
    tables = {
        "interactions": interactions,
        "valid": valid,
        "test": test,
        "triples": triples,
        "links": links,
        "entities": entities,
        "items": items,
    }
    options: dict[str, Any] = {
        "item_name": item_name,
        "attributes": attributes,
        "columns": dict(map(_role_and_heading, column or [])),
        "no_header": no_header,
        "encoding": encoding,
        "date_format": date_format,
        "split": split,
        "split_by": split_by,
        "seed": seed,
        "min_rating": min_rating,
        "min_count": min_count,
    }
    if folder and (given := [name for name, path in tables.items() if path]):
        raise DglkgError(f"FOLDER ({folder}) and --{given[0]} cannot go together; give one or the other")
    for source in (folder, *tables.values()):
        check_folder(out, overwrite, source)

    from dglkg.data.dataset import Dataset

    data = Dataset.from_folder(folder, **options) if folder else Dataset.from_tables(**tables, **options)
    data.save(out, overwrite=overwrite)
    emit(data.summary(), as_json)


def _role_and_heading(text: str) -> tuple[str, str]:
    role, _, heading = text.partition("=")
    if not heading.strip():
        raise DglkgError(f"--column is {text!r}; give ROLE=HEADING, such as user=Account")
    return role.strip().lower(), heading.strip()


def fetch(
    name: Annotated[str, typer.Argument(help="ml-100k, amazon-book, last-fm or yelp2018.")],
    out: Annotated[Path, typer.Option(help="The folder to write.", metavar="FOLDER")],
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Download a public research data set, ready for `prepare`, and print its terms of use."""
    from dglkg.data.fetch import fetch as download

    emit(download(name, out, overwrite), as_json)
