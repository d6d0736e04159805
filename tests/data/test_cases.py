"""Small files with invented values, each in a form that people really have, given to `dglkg prepare`."""

import json
from pathlib import Path

import pytest

from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError
from tests.data.views import facts, names, pairs, run

INPUTS = Path(__file__).parent / "inputs"
RATED = "--interactions ratings.csv"
SIX = {"users": 3, "items": 4, "interactions": 6}
RDF = f"{RATED} --links links.csv --triples"


@pytest.fixture
def prepare(monkeypatch, tmp_path):
    """Prepares a case's files. Returns the summary, with the splits summed, and the data set."""

    def prepare(case: str, flags: str):
        monkeypatch.chdir(INPUTS / case)
        summary = json.loads(run(f"prepare {flags} --out {tmp_path / 'data'} --overwrite --json").stdout)
        summary["interactions"] = sum(summary["interactions"].values())
        return summary, Dataset.load(tmp_path / "data")

    return prepare


def graph(entities: int, relations: int, triples: int) -> dict[str, int]:
    return {"entities": entities, "relations": relations, "triples": triples}


@pytest.mark.parametrize(
    ("case", "flags", "counts"),
    [
        ("add-header-advice", "--interactions u.data --no-header", SIX),
        ("basket-cells", "--interactions baskets.csv --value-separator ' '", SIX),
        (
            "comma-list-cells",
            f"{RATED} --items books.csv --attributes authors --value-separator ,",
            graph(3, 1, 6),
        ),
        (
            "double-colon",
            "--interactions ratings.dat --items movies.dat --attributes 3:genre --no-header",
            SIX | graph(3, 1, 6),
        ),
        (
            "headerless-items",
            "--interactions u.data --items u.item --no-header --attributes 3",
            graph(4, 1, 4),
        ),
        (
            "headerless-other-order",
            "--triples edges.csv --no-header --column head=3 --column relation=2 --column tail=4",
            graph(5, 1, 4),
        ),
        (
            "headerless-other-order",
            f"{RATED} --triples triples.tsv --column head=2 --column relation=3 --column tail=4",
            graph(2, 1, 3),
        ),
        (
            "headerless-other-order",
            "--interactions feedback.csv --no-header --column user=2 --column item=3",
            SIX,
        ),
        ("json-lines", "--interactions reviews.json", SIX),
        ("json-lines", "--interactions reviews.json.gz", SIX),
        ("json-lines", "--interactions events.ndjson", SIX),
        ("json-lines", f"{RATED} --items meta.json.gz --attributes brand --no-header", SIX | graph(1, 1, 4)),
        ("json-list-cells", f"{RATED} --items films.csv --attributes genres", graph(3, 1, 5)),
        ("kg-final-with-header", "set", SIX | graph(2, 1, 4)),
        ("look-alike-values", f"{RATED} --items films.csv --attributes director", graph(2, 1, 4)),
        ("missing-markers", f"{RATED} --items films.tsv --attributes director,studio", graph(1, 1, 2)),
        *(("n-triples", f"{RDF} {name}", graph(2, 1, 4)) for name in ("plain.nt", "dump.nt", "films.ttl")),
        ("n-triples", f"{RDF} tabs.nt --no-header", graph(2, 3, 4)),
        (
            "no-header-eats-header",
            "--interactions plays.dat --triples kg.txt --no-header",
            SIX | graph(2, 1, 4),
        ),
        ("one-hot-columns", f"{RATED} --items films.csv --attributes Folk,Noir", graph(2, 2, 5)),
        ("one-hot-columns", f"{RATED} --items films.csv --attributes Folk:genre,Noir:genre", graph(2, 1, 5)),
        ("one-hot-columns", f"{RATED} --items films.csv --attributes Folk,Noir --flags ''", graph(4, 2, 8)),
        ("parquet-list-null", f"{RATED} --items items.parquet --attributes tags", graph(3, 1, 6)),
        ("parquet-nested-lists", f"{RATED} --items items.parquet --attributes genres", graph(2, 1, 4)),
        ("parquet-nested-lists", f"{RATED} --items items.parquet --attributes categories", graph(4, 1, 7)),
        ("parquet-nested-lists", "--interactions histories.parquet", SIX),
        (
            "prefixed-headings",
            f"{RATED} --items films.csv --attributes dbo:genre,dbo:director",
            graph(4, 2, 8),
        ),
        ("repeated-flag", "--interactions jan.csv --interactions feb.csv", SIX),
        (
            "repeated-flag",
            "--interactions jan.csv --items items.csv --attributes genre --attributes maker",
            graph(4, 2, 8),
        ),
        (
            "repeated-flag",
            "--interactions feb.csv --triples kg1.tsv --triples kg2.tsv",
            {"relations": 2, "triples": 3},
        ),
        ("spark-folder", "--interactions events.parquet", SIX),
        ("spark-folder", "--interactions 'events.parquet/*/*.parquet'", SIX),
        (
            "spark-folder",
            "--interactions events.parquet/day=2024-01-01/part-00000.snappy.parquet "
            "events.parquet/day=2024-01-02/part-00000.snappy.parquet",
            SIX,
        ),
        (
            "train-txt-pair-per-line",
            "--interactions set/train.txt --test set/test.txt --no-header",
            SIX | {"interactions": 8},
        ),
        ("tsv-quote-swallows-rows", "--interactions reviews.tsv", SIX),
        ("tsv-quote-swallows-rows", f"{RATED} --items records.tsv --attributes genre", graph(3, 1, 4)),
        ("unknown-label-heading", "--interactions clicks.csv --column label=click", {"interactions": 4}),
        ("xlsx", "--interactions orders.xlsx", SIX),
    ],
)
def test_a_case_gives_the_right_counts(prepare, case, flags, counts):
    summary, _ = prepare(case, flags)
    assert {name: summary[name] for name in counts} == counts


@pytest.mark.parametrize(
    ("case", "flags", "advice"),
    [
        ("basket-cells", "--interactions baskets.csv", "--value-separator ' '"),
        ("comma-list-cells", f"{RATED} --items books.csv --attributes authors", "--value-separator ,"),
        (
            "headerless-other-order",
            "--triples edges.csv --no-header",
            "(not used), (not used); if that is wrong",
        ),
        ("headerless-other-order", "--interactions feedback.csv --no-header", "--column item=N"),
        ("unknown-label-heading", "--interactions clicks.csv", "--column label=click"),
        ("user-features", f"{RATED} --triples kg.csv", "--user-attributes"),
        (
            "value-equals-item-id",
            "--interactions events.csv --triples properties.csv --column head=itemid --column "
            "relation=property --column tail=value",
            "some tails of 'categoryid' are items",
        ),
    ],
)
def test_a_doubtful_reading_names_the_option_that_settles_it(prepare, case, flags, advice):
    summary, _ = prepare(case, flags)
    assert any(advice in warning for warning in summary["warnings"]), summary["warnings"]


@pytest.mark.parametrize(
    ("case", "flags", "message"),
    [
        ("add-header-advice", "--interactions u.data", "if the file has no header, give --no-header$"),
        ("add-header-advice", "--interactions with-header.csv", "make the header and all rows as wide"),
        ("double-colon", "--interactions ratings.dat", "reads '1', '11', '4'.*--no-header$"),
        (
            "no-header-eats-header",
            "--interactions log.txt --triples kg2.txt --links map.txt --no-header",
            "map.txt has no 'item' column.*--column links.item=HEADING",
        ),
        ("train-txt-pair-per-line", "set", "not in KGAT's layout.*--interactions and --no-header"),
    ],
)
def test_an_unclear_case_is_refused_with_advice(prepare, case, flags, message):
    with pytest.raises(DglkgError, match=message):
        prepare(case, flags)


def test_backslash_quotes(prepare):
    flags = (
        "--column item=ISBN --items books.csv --item-name Book-Title --attributes Book-Author --encoding "
        "latin-1"
    )
    summary, data = prepare("backslash-quotes", f"{RATED} {flags}")
    assert [summary[name] for name in ("users", "items", "interactions", "entities", "triples")] == [
        2,
        3,
        4,
        2,
        3,
    ]
    assert names(data)["000000011X"] == 'The "Salt" Road'


def test_a_heading_that_names_the_id_wins_over_the_first_column(prepare):
    _, data = prepare("items-id-not-first", f"{RATED} --items tags.csv --attributes tag")
    wanted = {"3 slow", "4 slow", "1 witty", "2 witty", "1 bleak"}
    assert {f"{head[5:]} {tail[4:]}" for head, _, tail in facts(data)} == wanted


def test_unusual_headings_are_not_a_row_even_with_no_header(prepare):
    flags = "--interactions log.txt --triples kg2.txt --links map.txt --no-header"
    for naming in ("--column links.item=pid --column entity=eid", "--column links.item=2"):
        _, data = prepare("no-header-eats-header", f"{flags} {naming}")
        assert {f"{head[5:]} {tail[6:]}" for head, _, tail in facts(data)} == {
            "11 Folk",
            "12 Noir",
            "13 Satire",
            "14 Jazz",
        }


def test_names_come_from_labels_and_from_the_second_column(prepare):
    summary, data = prepare("n-triples", f"{RDF} labels.nt")
    assert (summary["triples"], names(data)) == (4, {"http://example.org/Vela": "Vela Orrin"})
    _, data = prepare("double-colon", f"{RATED} --items movies.dat --no-header")
    assert names(data)["12"] == "Orchard, The (2004)" and len(names(data)) == 4


def test_recbole_parts_are_the_splits(prepare):
    _, data = prepare("recbole-parts", "shop")
    assert (len(data.train), pairs(data, "valid"), pairs(data, "test")) == (4, {("2", "13")}, {("3", "14")})


def test_the_latest_rating_counts(prepare):
    summary, data = prepare("rerated", f"{RATED} --min-rating 4 --split 100/0/0")
    assert (pairs(data), summary["dropped"]["rerated"]) == ({("1", "12"), ("2", "12")}, 1)


def test_a_late_return_of_an_older_date_cancels_nothing(prepare):
    flags = "--interactions log.csv --event-weights buy=1,return=-1 --split 100/0/0"
    _, data = prepare("late-old-event", flags)
    later = data.updated("late.csv")
    assert (
        pairs(later) == pairs(prepare("late-old-event", f"{flags} --interactions late.csv")[1]) == pairs(data)
    )
    assert later.dropped == {"cancelling_event": 1}


@pytest.mark.parametrize(
    ("case", "flags", "events"),
    [
        ("repeats-not-counted", "--split 100/0/0", [5, 0, 0]),
        ("date-split-empty", "--split-by date", [10, 5, 5]),
        ("leave-one-out-and-cut-off", "--split-by last", [6, 3, 3]),
        ("leave-one-out-and-cut-off", "--split-by date --split 2024-03-03/2024-03-04", [6, 3, 3]),
    ],
)
def test_the_events_of_each_split(prepare, case, flags, events):
    summary, _ = prepare(case, f"--interactions log.csv {flags}")
    assert list(summary["events"].values()) == events
