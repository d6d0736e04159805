"""A data set from a DGL heterograph. It uses only the graph's own methods, and so imports no DGL."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dglkg.data.build import FIRST_VALUE
from dglkg.data.graph.facts import after_reserved
from dglkg.data.graph.triples import MAX_RELATIONS
from dglkg.data.numbering import ITEM, USER, id_text
from dglkg.data.preparing import inputs_and_options, prepare_in_memory
from dglkg.data.store import TEXT
from dglkg.errors import DglkgError

EdgeType = tuple[str, str, str]  # the source's node type, the edge's name, and the destination's node type
INVERSE = "inverse:"  # `heterograph` names each relation's inverse with this in front
_EDGE_DATA = {"weight": "weight", "time": "timestamp", "timestamp": "timestamp", "rating": "rating"}


def read_graph(
    graph: Any,
    user_type: str,
    item_type: str,
    interactions: str | Sequence[str] | None,
    ids: Mapping[str, Sequence[Any]] | None,
    names: Mapping[str, Sequence[str | None]] | None,
    options: dict[str, Any],
) -> dict[str, Any]:
    """The fields of a `Dataset`. See `Dataset.from_dgl`."""
    if not hasattr(graph, "canonical_etypes"):
        raise DglkgError(f"from_dgl takes a DGL graph, and this is a {type(graph).__name__}")
    for argument, node_type in {"user_type": user_type, "item_type": item_type}.items():
        if node_type not in graph.ntypes or user_type == item_type:
            raise DglkgError(
                f"the graph's node types are {', '.join(graph.ntypes)}; give two different ones as user_type "
                f"and item_type ({argument} is {node_type!r})"
            )
    ids = _node_ids(graph, {**getattr(graph, "ids", {}), **(ids or {})})
    names = {**getattr(graph, "names", {}), **(names or {})}
    liking = _interaction_types(graph, user_type, item_type, interactions)
    # A graph from `heterograph` holds only training interactions, so they stay whole unless a split is given.
    if hasattr(graph, "relations") or (item_type, f"{INVERSE}interact", user_type) in graph.canonical_etypes:
        options = {"split": "100/0/0"} | options
    roles = {user_type: "user", item_type: "item"}
    rows = [
        _interaction_rows(graph, each, roles, ids, len(liking) > 1)
        for each in liking
        if graph.num_edges(each)
    ]
    tables = {"interactions": rows or None, "users": pd.DataFrame({"user": ids[user_type]}, dtype=object)}
    tables["items"] = pd.DataFrame({"item": ids[item_type]}, dtype=object)
    inputs, chosen = inputs_and_options(None, tables | {"missing": ()} | options)
    fields = prepare_in_memory(inputs._replace(is_partial=True), chosen)

    # The node number of each node in the graph. A user or item that a filter removed has -1.
    numbers, count = {}, len(fields["types"])
    for kind, node_type in ((USER, user_type), (ITEM, item_type)):
        nodes = np.flatnonzero(fields["types"] == kind)
        places = pd.Index(fields["ids"].take(nodes).to_pylist(), dtype=object).get_indexer(
            pd.Index(ids[node_type], dtype=object)
        )
        numbers[node_type] = np.append(nodes, -1)[places]
    others = [
        node_type
        for node_type in dict.fromkeys([*getattr(graph, "ids", ()), *graph.ntypes])
        if node_type in graph.ntypes and node_type not in numbers
    ]
    for node_type in others:
        numbers[node_type] = np.arange(count, count := count + len(ids[node_type]))
    node_names = np.full(count + 1, None)
    for node_type in names.keys() & numbers.keys():
        _check_length(graph, node_type, names[node_type], "names")
        node_names[numbers[node_type]] = [
            name if isinstance(name, str) else None for name in names[node_type]
        ]

    fact_types, mirrors = _fact_types(graph, liking)
    relations = list(dict.fromkeys(name for _, name, _ in fact_types))
    if len(relations) > MAX_RELATIONS:
        raise DglkgError(f"the graph has {len(relations):,} relations and the limit is {MAX_RELATIONS:,}")
    blocks = [np.empty((0, 3), np.int64)]
    for source, name, destination in fact_types:
        heads, tails = _edges(graph, (source, name, destination))
        relation = np.full(len(heads), 1 + relations.index(name))
        blocks.append(np.stack([numbers[source][heads], relation, numbers[destination][tails]], axis=1))
    triples = np.concatenate(blocks)
    if mirrors:
        fields["warnings"].append(f"edge types that only reverse another, left out: {', '.join(mirrors)}")
    types = np.repeat(ITEM + 1 + np.arange(len(others)), [len(ids[node_type]) for node_type in others])
    reading = {name: each for name, each in fields["reading"].items() if name not in ("missing", FIRST_VALUE)}
    return fields | {
        "ids": pa.concat_arrays([fields["ids"], *(pa.array(ids[node_type], TEXT) for node_type in others)]),
        "names": pa.array(node_names[:-1], TEXT),
        "types": np.append(fields["types"], types).astype(np.int32),
        "type_names": after_reserved(["user", "item"], others, " (entity)"),
        "relations": after_reserved(["interact"], relations, " (fact)"),
        "triples": _sorted_rows(triples[(triples >= 0).all(axis=1)]),
        "reading": reading | {"from_dgl": True},
        "preview": "",
    }


def _node_ids(graph: Any, given: Mapping[str, Sequence[Any]]) -> dict[str, list[str]]:
    """Each node's id: the one given, or else its number within its type."""
    ids = {}
    for node_type in graph.ntypes:
        listed = given.get(node_type, range(graph.num_nodes(node_type)))
        _check_length(graph, node_type, listed, "ids")
        ids[node_type] = [id_text(one) for one in (listed.tolist() if hasattr(listed, "tolist") else listed)]
        is_given_by_user = listed is not getattr(graph, "ids", {}).get(node_type)
        if "" in ids[node_type] or (is_given_by_user and len(set(ids[node_type])) < len(listed)):
            raise DglkgError(f"ids[{node_type!r}] has an empty or repeated id; give each node its own")
    return ids


def _check_length(graph: Any, node_type: str, listed: Sequence[Any], argument: str) -> None:
    if len(listed) != graph.num_nodes(node_type):
        raise DglkgError(
            f"{argument}[{node_type!r}] has {len(listed):,} entries and the graph has "
            f"{graph.num_nodes(node_type):,} such nodes; give one for each"
        )


def _interaction_types(
    graph: Any, user_type: str, item_type: str, named: str | Sequence[str] | None
) -> list[EdgeType]:
    """The edge types that are interactions. One may run from items to users."""
    between = [each for each in graph.canonical_etypes if {each[0], each[2]} == {user_type, item_type}]
    forward = [each for each in between if each[0] == user_type] or between
    if named is None and len(forward) <= 1:
        return forward
    wanted = ["interact"] if named is None else [named] if isinstance(named, str) else list(named)
    chosen = [next((each for each in forward + between if each[1] == name), None) for name in wanted]
    if None in chosen:
        raise DglkgError(
            f"the edge types between {user_type} and {item_type} are {[each[1] for each in between]}; name "
            "those that are interactions with interactions=[...], and the rest become facts"
        )
    return [each for each in chosen if each]


def _edges(graph: Any, edge_type: EdgeType) -> tuple[np.ndarray, np.ndarray]:
    sources, destinations = graph.edges(etype=edge_type)
    return sources.cpu().numpy(), destinations.cpu().numpy()


def _interaction_rows(
    graph: Any, edge_type: EdgeType, roles: Mapping[str, str], ids: Mapping[str, list[str]], with_event: bool
) -> pd.DataFrame:
    rows = {
        roles[node_type]: pd.Categorical.from_codes(ends, ids[node_type])
        for node_type, ends in zip(edge_type[::2], _edges(graph, edge_type), strict=True)
    }
    for name, values in graph.edges[edge_type].data.items():
        if name in _EDGE_DATA and values.numel() == len(values):
            rows[_EDGE_DATA[name]] = values.detach().cpu().double().numpy().ravel()
    return pd.DataFrame(rows).assign(**{"event": edge_type[1]} if with_event else {})


def _fact_types(graph: Any, liking: list[EdgeType]) -> tuple[list[EdgeType], list[str]]:
    """The edge types that are facts, and the names of those that were left out as another's reverse.

    dglkg adds every inverse itself. Reversed interactions would also show the model its test split.
    """
    others = [each for each in graph.canonical_etypes if each not in liking]
    if hasattr(graph, "relations"):  # `heterograph` lists the relations that are not inverses
        order = {name: place for place, name in enumerate(graph.relations)}
        return sorted((each for each in others if each[1] in order), key=lambda each: order[each[1]]), []

    def signature(edge_type: EdgeType, step: int) -> tuple[tuple[str, ...], bytes]:
        pairs = _sorted_rows(np.stack(_edges(graph, edge_type)[::step], axis=1))
        return edge_type[::2][::step], hashlib.sha256(pairs.tobytes()).digest()

    reverses, facts, mirrors = {signature(each, -1) for each in liking}, [], []
    for each in sorted(others, key=lambda each: bool(re.search(r"^(inv|rev|~)|(by|rev|inv)$", each[1]))):
        if each[0] == each[2] and signature(each, 1) == signature(each, -1):
            facts.append(each)  # it is symmetric, as friendship is, and so reverses nothing else
        elif graph.num_edges(each) and signature(each, 1) in reverses:
            mirrors.append(each[1])
        else:
            facts.append(each)
            reverses.add(signature(each, -1))
    return facts, mirrors


def _sorted_rows(rows: np.ndarray) -> np.ndarray:
    """The distinct rows in order, as int32."""
    rows = rows[np.lexsort(rows.T[::-1])].astype(np.int32, copy=False)
    return rows[(np.diff(rows, axis=0, prepend=-1) != 0).any(axis=1)]
