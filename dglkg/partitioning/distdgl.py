"""DGL's own partition format, which `dgl.distributed.load_partition` opens.

That format numbers nodes anew, by part and then by type, and does the same for edges. `graph.json` gives the
range of numbers that each type has in each part. A range is empty where a part lacks the type.
"""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dglkg.data.numbering import encode_relation, reverse_relation
from dglkg.graph.backend import dgl, writing
from dglkg.graph.part import Part
from dglkg.partitioning.disk_graph import Block, DiskGraph
from dglkg.partitioning.formats import Writer
from dglkg.partitioning.source import Source
from dglkg.partitioning.workspace import offsets_of

GRAPH_NAME = "graph"
FILES = {"node_feats": "node_feat.dgl", "edge_feats": "edge_feat.dgl", "part_graph": "graph.dgl"}


class DistDGLWriter(Writer):
    """A part holds its own nodes, all edges into them, and the halo that those edges come from."""

    edge_disk, node_disk = 29, 19
    edge_memory, node_memory = 64, 80

    def __init__(
        self, folder: Path, source: Source, graph: DiskGraph, owners: np.ndarray, parts: int
    ) -> None:
        self.folder, self.parts = folder, parts
        # DGL numbers types in the order of their names.
        type_names = [_escape(name) for name in source.type_names]
        present = sorted(np.unique(source.types).tolist(), key=type_names.__getitem__)
        self.node_types = [type_names[kind] for kind in present]
        type_ids = np.zeros(len(type_names), np.int16)
        type_ids[present] = np.arange(len(present))
        self.types = type_ids[source.types]

        groups = owners.astype(np.int32) * len(present) + self.types
        self.node_counts = np.bincount(groups, minlength=parts * len(present)).reshape(parts, -1)
        self.new_numbers = np.empty(graph.n_nodes, np.int64)
        self.new_numbers[np.argsort(groups, kind="stable")] = np.arange(graph.n_nodes)

        def codes_in(block: Block) -> np.ndarray:
            ends = block.for_each_edge(self.types), self.types[block.tails]
            return np.unique(self._edge_codes(ends[0], graph.relations_of(block), ends[1]))

        relation_names = _relation_names(source.relations)
        self._code_shape = (len(present), len(relation_names), len(present))
        self.codes = np.unique(np.concatenate(list(graph.scan(codes_in))))
        named = [
            (self.node_types[start], relation_names[relation], self.node_types[end])
            for start, relation, end in zip(*np.unravel_index(self.codes, self._code_shape), strict=True)
        ]
        self.edge_types = sorted(named)
        ids = {edge_type: index for index, edge_type in enumerate(self.edge_types)}
        self.type_of_code = np.array([ids[edge_type] for edge_type in named], np.int32)

        self.first_edges = offsets_of(np.bincount(owners, np.diff(graph.offsets), parts).astype(np.int64))
        self.edge_counts = np.zeros((parts, len(named)), np.int64)  # `write` fills a row

    def _edge_codes(
        self, source_types: np.ndarray, relations: np.ndarray, target_types: np.ndarray
    ) -> np.ndarray:
        """One integer for each edge, which stands for its relation and the types of its ends."""
        return np.ravel_multi_index((source_types, relations, target_types), self._code_shape)

    def write(self, index: int, part: Part) -> None:
        numbers, owned = part.numbers.numpy(), slice(part.n_owned)
        types, sources, targets = self.types[numbers], part.tails.numpy(), part.heads.numpy()
        # A part's edges run from tail to head, so each stands for the inverse of its relation.
        relations = reverse_relation(part.relations.numpy())
        edge_types = self.type_of_code[
            self.codes.searchsorted(self._edge_codes(types[sources], relations, types[targets]))
        ]
        self.edge_counts[index] = np.bincount(edge_types, minlength=len(self.edge_types))

        edge_order = np.argsort(edge_types, kind="stable")
        node_order = np.arange(len(numbers))
        node_order[owned] = np.argsort(types[owned], kind="stable")
        places = np.argsort(node_order)
        numbers, types = numbers[node_order], types[node_order]

        ends = tuple(torch.from_numpy(places[end[edge_order]]) for end in (sources, targets))
        graph = dgl.graph(ends, num_nodes=len(numbers))
        graph.ndata[dgl.NID] = torch.from_numpy(self.new_numbers[numbers])
        graph.ndata[dgl.NTYPE] = torch.from_numpy(types)
        graph.ndata["inner_node"] = (torch.arange(len(numbers)) < part.n_owned).to(torch.uint8)
        graph.edata[dgl.EID] = torch.arange(*self.first_edges[index : index + 2].tolist())
        graph.edata[dgl.ETYPE] = torch.from_numpy(edge_types[edge_order])
        graph.edata["inner_edge"] = torch.ones(len(edge_order), dtype=torch.uint8)

        by_type = torch.from_numpy(numbers[owned]).split(self.node_counts[index].tolist())
        features = {
            f"{name}/number": rows.clone() for name, rows in zip(self.node_types, by_type, strict=True)
        }
        paths = {key: self.folder / name for key, name in _files(index).items()}
        paths["part_graph"].parent.mkdir()
        with writing(paths["part_graph"]) as path:
            dgl.save_graphs(path, [graph])
        for key, tensors in (("node_feats", features), ("edge_feats", {})):
            with writing(paths[key]) as path:
                dgl.data.utils.save_tensors(path, tensors)

    def finish(self, method: str) -> None:
        edge_types = [":".join(edge_type) for edge_type in self.edge_types]
        description = {
            "graph_name": GRAPH_NAME,
            "num_nodes": int(self.node_counts.sum()),
            "num_edges": int(self.edge_counts.sum()),
            "part_method": method,
            "num_parts": self.parts,
            "halo_hops": 1,
            "node_map": _ranges(self.node_types, self.node_counts),
            "edge_map": _ranges(edge_types, self.edge_counts),
            "ntypes": {name: index for index, name in enumerate(self.node_types)},
            "etypes": {name: index for index, name in enumerate(edge_types)},
            **{f"part-{index}": _files(index) for index in range(self.parts)},
        }
        (self.folder / f"{GRAPH_NAME}.json").write_text(json.dumps(description))


def _files(index: int) -> dict[str, str]:
    return {key: f"part{index}/{name}" for key, name in FILES.items()}


def _ranges(names: list[str], counts: np.ndarray) -> dict[str, Any]:
    """Each type's [start, stop] in every part, from counts with shape (parts, types)."""
    stops = counts.cumsum().reshape(counts.shape)
    return dict(zip(names, np.stack([stops - counts, stops], axis=2).swapaxes(0, 1).tolist(), strict=True))


def _escape(name: str) -> str:
    """Percent-encode the characters that DGL uses as separators. `urllib.parse.unquote` undoes it."""
    return re.sub("[%:/~]", lambda found: f"%{ord(found[0]):02X}", name)


def _relation_names(relations: list[str]) -> list[str]:
    """A distinct name for each directed relation. The inverse of NAME is NAME-rev."""
    names = {encode_relation(index): _escape(name) for index, name in enumerate(relations)}
    taken = set(names.values())
    for forward, name in list(names.items()):
        inverse = f"{name}-rev"
        while inverse in taken:
            inverse += "'"
        taken.add(inverse)
        names[reverse_relation(forward)] = inverse
    return [names[directed] for directed in range(len(names))]
