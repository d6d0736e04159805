"""The commands that need no run: `fetch`, `prepare`, `partition` and `paths`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import dglkg
from dglkg.arguments import passed_on
from dglkg.cli.console import emit, plain
from dglkg.cli.options import Data, Encoding, Json, Overwrite
from dglkg.errors import DglkgError
from dglkg.storage import check_file

Paths = list[Path] | None
Texts = list[str] | None
Text = str | None
# These may be repeated.
COMMA_LISTS = ("attributes", "user_attributes", "text", "numbers", "flags", "missing", "event_weights")


def _table(text: str) -> Any:
    panel = "Tables (CSV, Parquet, JSON Lines, workbooks or RDF; a file, folder or pattern; repeatable)"
    return Option(help=text, metavar="FILE", rich_help_panel=panel)


def _keeping(text: str, metavar: str) -> Any:
    return Option(help=text, metavar=metavar, rich_help_panel="Filters and splits")


def _reading(text: str, metavar: str | None, *flags: str) -> Any:
    return Option(*flags, help=text, metavar=metavar, rich_help_panel="Columns and formats")


def prepare(
    out: Annotated[Path, Option(help="The DATA folder to write.", metavar="DATA")],
    folder: Annotated[
        Paths, Argument(help="A folder in KGAT's, RecBole's or OpenKE's layout.", metavar="[FOLDER]")
    ] = None,
    interactions: Annotated[
        Paths, _table("user, item; optional timestamp, rating, label, event, weight, quantity, basket.")
    ] = None,
    valid: Annotated[Paths, _table("Your own validation interactions.")] = None,
    test: Annotated[Paths, _table("Your own test interactions.")] = None,
    triples: Annotated[Paths, _table("head, relation, tail.")] = None,
    links: Annotated[Paths, _table("item, entity: which entity each item is.")] = None,
    entities: Annotated[Paths, _table("id; optional type, name.")] = None,
    items: Annotated[Paths, _table("The item's id, its name and its attributes.")] = None,
    users: Annotated[Paths, _table("The user's id and attributes.")] = None,
    friends: Annotated[Paths, _table("Two columns of users.")] = None,
    vectors: Annotated[Paths, _table("item, vector: a list of numbers, such as an embedding.")] = None,
    item_name: Annotated[Text, _reading("The items table's column of names.", "COLUMN")] = None,
    attributes: Annotated[Texts, _reading("Its columns that become relations.", "COLUMN[:TYPE],...")] = None,
    text: Annotated[Texts, _reading("Its columns whose words become facts.", "COLUMN,...")] = None,
    user_attributes: Annotated[Texts, _reading("The users table's attributes.", "COLUMN[:TYPE],...")] = None,
    column: Annotated[
        Texts,
        _reading("A column's heading or position, as in user=Account or item=3. Repeatable.", "ROLE=HEADING"),
    ] = None,
    no_header: Annotated[
        bool, _reading("Read files with no header by position.", None, "--no-header")
    ] = False,
    separator: Annotated[Text, _reading("The text between cells, if it is unusual.", "TEXT")] = None,
    value_separator: Annotated[
        Texts, _reading("The text between a cell's values, in place of |.", "TEXT")
    ] = None,
    numbers: Annotated[Texts, _reading("The attributes to cut into bands.", "COLUMN,...")] = None,
    flags: Annotated[Texts, _reading("The attributes in which only a yes is a fact.", "COLUMN,...")] = None,
    missing: Annotated[Texts, _reading("The texts that stand for no value.", "TEXT,...")] = None,
    encoding: Annotated[str, _reading("The encoding of text files.", "NAME")] = "utf-8",
    date_format: Annotated[Text, _reading("How dates are written, such as %d/%m/%Y.", "FORMAT")] = None,
    split: Annotated[
        str,
        _keeping(
            "Shares of training, validation and test, or the dates on which the last two start.",
            "T/V/T|DATE/DATE",
        ),
    ] = "80/10/10",
    split_by: Annotated[
        Text,
        _keeping(
            "Hold out all after a date, each user's latest share or last event, random pairs, or whole "
            "items. By default, a log with times is split in time.",
            "date|time|last|random|item",
        ),
    ] = None,
    seed: Annotated[int, _keeping("The seed of the split.", "S")] = 0,
    event_weights: Annotated[
        Texts,
        _keeping("Each event's weight. 0 ignores it; below 0 it cancels earlier events.", "NAME=WEIGHT,..."),
    ] = None,
    min_rating: Annotated[
        float | None, _keeping("The lowest rating that is a like. By default, the middle of the scale.", "R")
    ] = None,
    min_count: Annotated[
        int, _keeping("Keep users and items with K interactions or more (k-core).", "K")
    ] = 0,
    memory: Annotated[
        Text, Option(help="Work in this much memory, such as 2GB, with the rest on disk.", metavar="SIZE")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Turn your tables, or a benchmark's folder, into a DATA folder to train on."""
    options = passed_on(locals(), "folder", "column")
    from dglkg.data.preparing import TABLES

    tables = {name: list(options[name]) for name in TABLES if options[name]}
    options |= {name: ",".join(options[name]) for name in COMMA_LISTS if options[name]}
    options["columns"] = dict(map(_role_and_heading, column or []))
    benchmark = _folder_among(folder or [], tables)
    options |= tables
    summary = dglkg.prepare(benchmark, **options)
    preview = [plain(line) for line in summary.pop("preview").split("\n")]
    print(*preview, "", sep="\n", file=sys.stderr if as_json else sys.stdout, flush=True)
    emit(summary, as_json)


def _folder_among(arguments: list[Path], tables: dict[str, list[Path]]) -> Path | None:
    """FOLDER, if given. A pattern that the shell expanded leaves files here, which join their table."""
    if len(arguments) <= 1 and not (tables and any(path.is_file() for path in arguments)):
        return arguments[0] if arguments else None
    if len(tables) != 1:
        raise DglkgError(
            f"it is not clear which table {arguments[-1]} belongs to; put a pattern in quotes, as in "
            "--interactions 'parts/*.csv', or give the flag before each file"
        )
    next(iter(tables.values())).extend(arguments)
    return None


def _role_and_heading(text: str) -> tuple[str, str]:
    role, _, heading = text.partition("=")
    if not heading.strip():
        raise DglkgError(f"--column is {text!r}; give ROLE=HEADING, such as user=Account")
    return role.strip().lower(), heading.strip()


def fetch(
    name: Annotated[str, Argument(help="ml-100k, amazon-book, last-fm or yelp2018.")],
    out: Annotated[Path, Option(help="The folder to write.", metavar="FOLDER")],
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Download a public research data set, ready for `prepare`, and print its terms of use."""
    from dglkg.data.fetch import fetch as download

    emit(download(name, out, overwrite), as_json)


def partition(
    data: Data,
    parts: Annotated[int, Option(help="As many as there will be ranks.")],
    out: Annotated[Path, Option(help="The PARTS folder to write.")],
    method: Annotated[
        str, Option(help="stream, metis or random. auto keeps the better of stream and, if it fits, metis.")
    ] = "auto",
    memory: Annotated[str | None, Option(help="The budget above an idle process, such as 2GB.")] = None,
    format: Annotated[str, Option(help="dglkg to train on, or distdgl for DGL's own tools.")] = "dglkg",
    threads: Annotated[int | None, Option(help="By default, one for each core.")] = None,
    seed: Annotated[int, Option(help="For the random choices of stream and random.", min=0)] = 0,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Divide the graph among the ranks of a training."""
    emit(dglkg.partition(**passed_on(locals())), as_json)


def paths(
    data: Data,
    pairs: Annotated[Path, Option(help="A table of user, item.")],
    out: Annotated[Path, Option(help="The .parquet file to write.")],
    max_hops: Annotated[int, Option(help="From 2 to 6.")] = 5,
    per_pair: Annotated[int, Option(help="The most paths for one pair.")] = 16,
    walks: Annotated[int, Option(help="Random walks from each user and item.")] = 128,
    max_degree: Annotated[int | None, Option(help="Avoid entities with more edges than this.")] = None,
    pattern: Annotated[list[str] | None, Option(help="Such as 'interact>Genre>~Genre'. Repeatable.")] = None,
    workers: Annotated[int, Option(help="Processes, for each rank.")] = 1,
    seed: int = 0,
    encoding: Encoding = "utf-8",
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Sample paths from users to items with DGL random walks."""
    settings = passed_on(locals(), "pairs", "out", "pattern", "encoding", "overwrite")
    from dglkg.data.queries import read_pairs

    check_file(out, overwrite)
    queries = read_pairs(pairs, encoding)
    sampler = dglkg.PathSampler(**settings, patterns=pattern or ())
    emit(sampler.write(queries, out, overwrite=overwrite), as_json)
