"""Which column or field gets which role, and the advice about those that get none."""

import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import USER
from dglkg.data.queries import read_ids
from dglkg.errors import DglkgError
from tests.data.reading import read
from tests.data.saving import FORMATS
from tests.data.views import facts, frame, pairs

INPUTS = Path(__file__).parent / "inputs"
SESSIONS = INPUTS / "session-records" / "sessions.jsonl"


def test_the_fields_of_records_in_a_list(write):
    sessions = pd.DataFrame(map(json.loads, SESSIONS.read_text().splitlines()))
    as_csv = sessions.assign(events=sessions["events"].map(json.dumps)).to_csv(index=False)
    for source in (SESSIONS, sessions, write("a.parquet", sessions.to_parquet()), write("a.csv", as_csv)):
        found = read(source, columns={"user": "session", "item": "events.aid", "event": "events.type"})
        assert (found["user"], found["item"]) == (list("112233"), ["11", "12", "12", "13", "11", "14"])
        assert (found["event"][:2], found["timestamp"][0]) == (["clicks", "carts"], 1700000009)
    data = Dataset.from_tables(SESSIONS, columns={"user": "session", "item": "aid"}, split="100/0/0")
    assert (data.n_users, data.n_items, len(pairs(data))) == (3, 4, 6)
    with pytest.raises(DglkgError, match="'events' holds records.*--column item=events.aid"):
        read(SESSIONS, columns={"user": "session", "item": "events"})


def test_nested_records_with_gaps_keep_their_fields_together(write):
    orders = [{"no": 1, "lines": [{"sku": "a"}, {"sku": "b", "qty": 2}]}, {"no": 2, "lines": [{"sku": "c"}]}]
    people = [{"user": {"id": 7, "rating": 1}, "orders": orders}, {"user": {"id": 8}, "orders": []}]
    found = read(write("a.json", json.dumps(people)), columns={"basket": "orders.no"})
    assert found.pop("warnings")[0].endswith("a.json, row 2): 1")
    assert found == {"user": ["7"] * 3, "item": list("abc"), "quantity": ["", "2", ""], "basket": list("112")}


def test_attributes_name_fields():
    items = pd.DataFrame(
        {"item": ["a"], "maker": [{"name": "M", "land": "Peru"}], "tags": [[{"t": "x"}, {"t": "y"}]]}
    )
    data = Dataset.from_tables(
        frame("user item", ["ua"]), items=items, attributes="maker.land:land,tags.t:tag"
    )
    assert {tail for _, _, tail in facts(data)} == {"land:Peru", "tag:x", "tag:y"}


def test_the_values_of_rating_events_are_ratings():
    assert read(INPUTS / "event-value-ratings" / "interactions.csv")["rating"] == ["9.0", "1.0", "8.0", "2.0"]
    events = frame("user item event_type event_value", [("u", "a", "Watch", 1), ("u", "a", "rate_film", 4)])
    assert read(events)["rating"] == ["", "4"]
    assert "rating" not in read(events[:1])


def test_a_table_with_no_header_has_only_the_roles_that_its_cells_fit(write):
    steam = INPUTS / "headerless-last-zero" / "steam.csv"
    assert len(pairs(Dataset.from_tables(steam, no_header=True, split="100/0/0"))) == 3
    found = read(steam, no_header=True, columns={"event": 3, "weight": 4})
    assert "label" not in found and "event, weight, (not used);" in found["warnings"][0]
    assert read(write("a.csv", "1,2,5,9,0\n1,3,5,9,1\n"), no_header=True)["label"] == ["0", "1"]
    assert read(write("a.csv", "1,2,1700000000\n"), no_header=True)["timestamp"] == [1700000000]


def test_a_row_of_totals_is_no_item():
    case = INPUTS / "items-total-row"
    data = Dataset.from_tables(case / "log.csv", items=case / "items.csv", attributes="genre,price")
    assert (data.n_items, len(data.triples), data.dropped["total_rows"]) == (3, 6, 1)
    assert Dataset.from_tables(frame("user item", [("u", "Total")]), items=case / "items.csv").n_items == 4


def test_baskets_do_without_users_unless_those_seem_to_be_there(write):
    found = read(write("a.csv", "InvoiceNo,sku,Customer ID\n1,a,NA\n,b,\n"), missing="NA")
    assert (found["user"], found["basket"]) == ([""], ["1"])
    assert (
        Dataset.from_tables(write("a.csv", "Order number,sku\n1,a\n1,b\n2,a\n"), split="100/0/0").n_users == 2
    )
    path = write("a.csv", "Order ID,sku,Email\n1,a,x@y.example\n")
    with pytest.raises(DglkgError, match="no 'user' column"):
        read(path)
    assert read(path, columns={"user": "none"})["basket"] == ["1"]


def test_whole_numbers_that_pandas_saved_with_a_point(write):
    log = write("a.csv", "user,item\n12347.0,7\n,7\n8.0,7.0\n")
    found = read([log, write("b.csv", "user,item\n12347,7\n")])
    assert (found["user"], found["item"]) == (["12347", "8", "12347"], ["7", "7.0", "7"])
    assert (
        read_ids(write("a.txt", "12347.0\n8.0\n"), "user")
        == read_ids(["12347.0", "8.0"], "user")
        == ["12347", "8"]
    )
    assert read_ids(write("a.txt", "v1.0\nv2.0\n"), "item") == ["v1.0", "v2.0"]
    assert Dataset.from_tables(log).numbers(USER, ["8.0", "8"]).tolist() == [0, 0]


def test_advice_can_be_pasted_into_a_shell():
    columns = {"user": "Profile Name", "item": "Title"}
    [warning] = read(INPUTS / "empty-event-is-normal" / "ViewingActivity.csv", columns=columns)["warnings"]
    assert shlex.split(re.search("give (.*) and", warning)[1]) == [
        "--column",
        "event=Supplemental Video Type",
    ]


def test_a_shop_s_wide_export_gets_only_the_warning_that_matters(write):
    columns = {
        "Name": ("#1001", "#1002"),
        "Email": ("a@b.example", "c@d.example"),
        "Financial Status": ("paid", "refunded"),
        "Paid at": ("2024-03-15 10:00:00 -0500", ""),
        "Fulfillment Status": ("fulfilled", "unfulfilled"),
        "Accepts Marketing": ("yes", "no"),
        "Discount Amount": ("0.00", "5.00"),
        "Created at": ("2024-03-14 04:05:58 -0500",) * 2,
        "Lineitem quantity": ("1", "2"),
        "Lineitem sku": ("a", "b"),
        "Lineitem requires shipping": ("true", "true"),
        "Lineitem taxable": ("true", "false"),
        "Lineitem fulfillment status": ("pending", "fulfilled"),
        "Lineitem discount": ("0", "0"),
        "Cancelled at": ("", ""),
        "Refunded Amount": ("0.00", "9.00"),
        "Source": ("web", "shopify_draft_order"),
    }
    path = write("a.csv", FORMATS["table.csv"](list(columns), zip(*columns.values(), strict=True)))
    found = read(path, columns={"user": "Email", "item": "Lineitem sku"})
    assert (found["quantity"], found["timestamp"]) == (["1", "2"], [1710407158] * 2)
    assert ["'Financial Status'" in warning for warning in found["warnings"]] == [True]
