"""What the page offers to choose from: items by their names, and the values that rules can name."""

from collections import Counter
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, Field

from dglkg.data.graph.numbers import NUMBER_SHARE, read_numbers
from dglkg.scoring.lists import batches
from dglkg.scoring.pieces import is_large, item_totals, triple_pieces
from dglkg.serving.rules import ItemValues

NAMES_AT_ONCE = 2**16  # Folding copies its texts several times.
SAMPLED_ITEMS, VALUES_SHOWN = 5_000, 100
# Patterns and what replaces them. Quotes go altogether, so that "schindlers" finds "Schindler’s".
FOLDS = {"[\u0300-\u036f'\"`‘’‚“”„«»ʻʼ′]": "", "[\u2010-\u2015]": "-", r"\s\s+|[^\S ]": " "}
# Unicode does not take these apart into a letter and an accent.
LETTERS = {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ı": "i", "ς": "σ"}


class Match(BaseModel):
    item: str
    name: str
    fact: str | None = Field(description="What sets it apart from other matches of the same name.")


class Matches(BaseModel):
    items: list[Match]


class Relation(BaseModel):
    name: str
    numeric: bool = Field(description="Whether <, <=, > and >= apply to it.")
    values: list[str] = Field(description="Its commonest values among the most popular items.")


class Relations(BaseModel):
    relations: list[Relation]


def folded(texts: pa.Array) -> pa.Array:
    """These texts without capitals, accents, quotes or spare spaces."""
    # Taking ´ apart would leave a space where it stood for an apostrophe.
    texts = pc.utf8_lower(pc.utf8_normalize(pc.replace_substring(texts, "´", ""), "NFKD"))
    for letter, plain in LETTERS.items():
        texts = pc.replace_substring(texts, letter, plain)
    for pattern, plain in FOLDS.items():
        texts = pc.replace_substring_regex(texts, pattern, plain)
    return pc.utf8_trim_whitespace(texts).cast(pa.string())


class Search:
    def __init__(self, values: ItemValues) -> None:
        self.values, self.data = values, values.data
        self.nodes = self.data.catalogue.nodes(np.argsort(-item_totals(self.data).weights, kind="stable"))
        pieces = batches(len(self.nodes), NAMES_AT_ONCE)
        self.texts = pa.chunked_array([self._texts(self.nodes[piece]) for piece in pieces])

    def _texts(self, nodes: np.ndarray) -> pa.Array:
        """Each item's name with a space at either end, so that every word has both, then a tab and its id."""
        names, ids = folded(self.data.names.take(nodes).fill_null("")), folded(self.data.ids.take(nodes))
        return pc.binary_join_element_wise(" ", names, " \t", ids, "")

    def items(self, text: str, k: int, is_unlisted: np.ndarray, hidden: list[str]) -> Matches:
        """Items by words in their names or ids: the closest matches first, and then the most popular.

        `is_unlisted` marks the columns of those to leave out. No fact is of a `hidden` relation.
        """
        nodes, texts, text = self.nodes, self.texts, folded(pa.array([text]))[0].as_py()
        for word in set(text.split()):
            matches = pc.match_substring(texts, word)
            nodes, texts = nodes[matches.to_numpy()], texts.filter(matches)
        if text:
            nodes = nodes[_distances(texts, text).argsort(kind="stable")]
        nodes = nodes[~is_unlisted[self.data.catalogue.columns(nodes)]][:k]
        ids, names = self.data.ids.take(nodes).to_pylist(), self.data.labels(nodes)
        # The items' values are as large as the graph, so a large run does not collect them for a search.
        facts = {} if is_large(self.data) else self._differences(nodes, names, hidden)
        found = zip(nodes.tolist(), ids, names, strict=True)
        return Matches(items=[Match(item=item, name=name, fact=facts.get(at)) for at, item, name in found])

    def _differences(self, nodes: np.ndarray, names: list[str], hidden: list[str]) -> dict[int, str]:
        """For each of these items that shares its name, the fact that best tells it from the others."""
        data, namesakes = self.data, Counter(names)
        name_of = {at: name for at, name in zip(nodes.tolist(), names, strict=True) if namesakes[name] > 1}
        if not name_of:
            return {}
        ties = {
            (node, relation, value)
            for relation, name in enumerate(data.relations)
            if name in self.values.relations and name not in hidden
            for node in name_of
            for value in self.values.under(name).of_item(data.catalogue.columns(node))
        }
        holders = Counter((name_of[node], relation, value) for node, relation, value in ties)
        sizes = Counter((node, relation) for node, relation, _ in ties)
        # The fewest holders come first. After that, the one director says more than one of many actors.
        ranked = sorted(
            (holders[name_of[node], relation, value], sizes[node, relation], relation, value, node)
            for node, relation, value in ties
        )
        facts: dict[int, str] = {}
        for held_by, _, relation, value, node in ranked:
            if node not in facts and held_by < namesakes[name_of[node]]:
                facts[node] = f"{data.relations[relation]}: {data.labels(np.array([value]))[0]}"
        return facts

    def relations(self, hidden: list[str]) -> Relations:
        """The relations that a rule can name, without those that the server hides."""
        return Relations(relations=[each for each in self._relations if each.name not in hidden])

    @cached_property
    def _relations(self) -> list[Relation]:
        data, ties, described = self.data, self._ties(self.nodes[:SAMPLED_ITEMS]), []
        for name in self.values.relations:
            number = data.relations.index(name) if name in data.relations else -1
            nodes, counts = np.unique(ties[ties[:, 1] == number, 2], return_counts=True)
            values = list(
                dict.fromkeys(data.labels(nodes[np.argsort(-counts, kind="stable")[:VALUES_SHOWN]]))
            )
            are_numbers = np.isfinite(read_numbers(values)).sum() >= NUMBER_SHARE * max(len(values), 1)
            numeric = name in data.reading.get("banded", ()) or bool(are_numbers)
            described.append(Relation(name=name, numeric=numeric, values=values))
        return described

    def _ties(self, nodes: np.ndarray) -> np.ndarray:
        """These items' values, as distinct rows of (item, relation, value)."""
        is_wanted = np.zeros(self.data.n_nodes, bool)
        is_wanted[nodes] = True
        near = [each[is_wanted[each[:, 0]] | is_wanted[each[:, 2]]] for each in triple_pieces(self.data)]
        ties = self.values.as_ties(np.concatenate(near))
        return np.unique(ties[is_wanted[ties[:, 0]]], axis=0)


def _distances(texts: pa.ChunkedArray, text: str) -> np.ndarray:
    """For items that hold each word of `text`, the place of the first of these tests that each passes."""
    tests = [
        pc.starts_with(texts, f" {text} \t"),  # the whole name
        pc.starts_with(texts, f" {text} ("),  # the name but for a year or the like
        pc.ends_with(texts, f"\t{text}"),  # the id
        pc.match_substring(texts, f" {text} "),  # whole words
        pc.match_substring(texts, f" {text}"),  # the start of a word
    ]
    return np.select([each.to_numpy() for each in tests], np.arange(len(tests), dtype=np.int8), len(tests))
