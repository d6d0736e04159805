"""Cut the graph into its parts, and write them in dglkg's own format or in DistDGL's."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dglkg.data.numbering import encode_relation, reverse_relation
from dglkg.graph.backend import dgl, writing
from dglkg.graph.part import Part
from dglkg.partitioning.disk_graph import Block, DiskGraph, InputGraph
from dglkg.partitioning.workspace import Buckets, group_by, offsets_of
from dglkg.progress import track

OWNERS = "owners.safetensors"
DISTDGL_FILES = {"node_feats": "node_feat.dgl", "edge_feats": "edge_feat.dgl", "part_graph": "graph.dgl"}
SHARED_NODE_MEMORY = 16  # bytes for each node while parts are written, however many are written at a time


class PartWriter:
    """Writes parts in dglkg's format. Another format is a subclass.

    A part holds its own nodes, all edges into them, and the halo that those edges come from.
    """

    # For each edge of a part, and each node that it holds: the bytes on disk, and in memory while writing.
    edge_disk, node_disk = 10, 19
    edge_memory, node_memory = 16, 40

    def __init__(
        self, folder: Path, source: InputGraph, graph: DiskGraph, owners: np.ndarray, parts: int
    ) -> None:
        self.folder, self.types, self.graph = folder, source.types, graph
        self.owners, self.parts = owners, parts
        self.part_edges = np.bincount(owners, np.diff(graph.offsets), parts).astype(np.int64)

    @classmethod
    def part_memory(cls, n_nodes: int, part_edges: int) -> int:
        """The most memory that writing one part takes. Its halo may be nearly all the nodes."""
        return cls.edge_memory * part_edges + cls.node_memory * n_nodes

    def write_all(self) -> list[dict[str, int]]:
        """Write as many parts at a time as fit in memory. Returns each part's nodes, halo and edges."""
        graph, workspace = self.graph, self.graph.workspace
        tails, relations = self._split()

        def write(index: int) -> dict[str, int]:
            part = Part.assemble(
                index, self.owners, self.types, graph.offsets, tails.read(index), relations.read(index)
            )
            self.write(index, part)
            return {"nodes": part.n_owned, "halo": len(part.halo), "edges": int(self.part_edges[index])}

        free = workspace.memory * 3 // 4 - SHARED_NODE_MEMORY * graph.n_nodes
        at_once = max(1, free // self.part_memory(graph.n_nodes, int(self.part_edges.max())))
        return list(track(workspace.map(write, range(self.parts), at_once), "Writing parts", self.parts))

    def _split(self) -> tuple[Buckets, Buckets]:
        """Regroup the edges' tails and relations on disk by the owner of their head, and close the graph."""
        graph = self.graph
        tails, relations = (
            Buckets(graph.workspace, self.part_edges, dtype) for dtype in (np.int32, np.int16)
        )

        def regroup(block: Block) -> list[tuple[np.ndarray, np.ndarray]]:
            owners = block.for_each_edge(self.owners)
            return [group_by(each, owners, self.parts) for each in (block.tails, graph.relations_of(block))]

        for grouped_tails, grouped_relations in track(graph.scan(regroup), "Splitting", len(graph.batches)):
            tails.add(*grouped_tails)
            relations.add(*grouped_relations)
        graph.close()
        return tails, relations

    def write(self, index: int, part: Part) -> None:
        """Write one part. Several threads may call this at once."""
        part.save(self.folder / f"part-{index}.dgl")

    def finish(self, method: str) -> None:
        """Write whatever describes all the parts together."""


class DistDGLWriter(PartWriter):
    """Writes DGL's own partition format, which `dgl.distributed.load_partition` opens.

    That format numbers nodes anew, by part and then by type, and does the same for edges. Types are numbered
    in the order of their names. `graph.json` gives the range of numbers that each type has in each part,
    which is empty where a part lacks the type.
    """

    edge_disk, node_disk = 29, 19
    edge_memory, node_memory = 64, 80

    def __init__(
        self, folder: Path, source: InputGraph, graph: DiskGraph, owners: np.ndarray, parts: int
    ) -> None:
        super().__init__(folder, source, graph, owners, parts)
        present = np.unique(source.types)
        self.node_types, type_ids = _sorted_names([_escape(source.type_names[kind]) for kind in present])
        self.type_ids = type_ids[present.searchsorted(source.types)]
        relations, self.relation_ids = _sorted_names(_relation_names(source.relations))

        groups = owners.astype(np.int32) * len(present) + self.type_ids
        self.node_counts = np.bincount(groups, minlength=parts * len(present)).reshape(parts, -1)
        self.new_numbers = np.empty(graph.n_nodes, np.int64)
        self.new_numbers[np.argsort(groups, kind="stable")] = np.arange(graph.n_nodes)

        def codes_in(block: Block) -> np.ndarray:
            ends = block.for_each_edge(self.type_ids), self.type_ids[block.tails]
            return np.unique(self._edge_codes(ends[0], graph.relations_of(block), ends[1]))

        self._code_shape = (len(present), len(relations), len(present))
        self.codes = np.unique(np.concatenate(list(graph.scan(codes_in))))  # one for each edge type
        self.edge_types = [
            f"{self.node_types[start]}:{relations[relation]}:{self.node_types[end]}"
            for start, relation, end in zip(*np.unravel_index(self.codes, self._code_shape), strict=True)
        ]
        self.first_edges = offsets_of(self.part_edges)
        self.edge_counts = np.zeros((parts, len(self.codes)), np.int64)  # `write` fills a row

    def _edge_codes(self, from_types: np.ndarray, relations: np.ndarray, to_types: np.ndarray) -> np.ndarray:
        """One integer for each edge, which stands for its relation and the types of its ends."""
        return np.ravel_multi_index((from_types, self.relation_ids[relations], to_types), self._code_shape)

    def write(self, index: int, part: Part) -> None:
        numbers, owned = part.numbers.numpy(), slice(part.n_owned)
        types, sources, targets = self.type_ids[numbers], part.tails.numpy(), part.heads.numpy()
        # A part's edges run from tail to head, so each stands for the inverse of its relation.
        relations = reverse_relation(part.relations.numpy())
        edge_types = self.codes.searchsorted(self._edge_codes(types[sources], relations, types[targets]))
        edge_types = edge_types.astype(np.int32)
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
        description = {
            "graph_name": "graph",
            "num_nodes": int(self.node_counts.sum()),
            "num_edges": int(self.edge_counts.sum()),
            "part_method": method,
            "num_parts": self.parts,
            "halo_hops": 1,
            "node_map": _ranges(self.node_types, self.node_counts),
            "edge_map": _ranges(self.edge_types, self.edge_counts),
            "ntypes": {name: index for index, name in enumerate(self.node_types)},
            "etypes": {name: index for index, name in enumerate(self.edge_types)},
            **{f"part-{index}": _files(index) for index in range(self.parts)},
        }
        (self.folder / "graph.json").write_text(json.dumps(description))


def _files(index: int) -> dict[str, str]:
    return {key: f"part{index}/{name}" for key, name in DISTDGL_FILES.items()}


def _ranges(names: list[str], counts: np.ndarray) -> dict[str, Any]:
    """Each type's [start, stop] in every part, from counts with shape (parts, types)."""
    stops = counts.cumsum().reshape(counts.shape)
    return dict(zip(names, np.stack([stops - counts, stops], axis=2).swapaxes(0, 1).tolist(), strict=True))


def _sorted_names(names: list[str]) -> tuple[list[str], np.ndarray]:
    """The names in order, and the place of each given name in that order."""
    ordered, places = np.unique(np.array(names, object), return_inverse=True)
    return ordered.tolist(), places.astype(np.int16)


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
