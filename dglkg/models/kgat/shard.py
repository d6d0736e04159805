"""One rank's share of a trained KGAT, for evaluating, recommending and exporting under torchrun."""

import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import cast

import torch

from dglkg.data.dataset import Dataset, data_manifest
from dglkg.distributed.group import Group
from dglkg.graph.part import Sizes
from dglkg.models.kgat.exporting import ATTENTION, attention_tables
from dglkg.models.kgat.local_graph import LocalGraph
from dglkg.models.kgat.network import KGAT
from dglkg.models.kgat.propagation import Propagation
from dglkg.models.kgat.settings import KGATConfig
from dglkg.partitioning import write_parts
from dglkg.runs.run import Run
from dglkg.runs.shards import read_shards
from dglkg.scoring.sharded import Shard
from dglkg.training.child import call_in_child


def load_shard(run: Run, data: Dataset, group: Group) -> Shard:
    """Partition the run's graph for these ranks, and propagate on this one's part. `data` has no triples."""
    graph = _own_part(run, data, group)
    # The kernel that trained the run may not suit this machine.
    config = cast(KGATConfig, run.config).model_copy(update={"kernel": "auto"})
    model = KGAT(config, graph.n_owned, graph.sizes.relations).requires_grad_(False).eval().to(group.device)
    files = group.first(lambda: list(map(str, run.served_shards())))
    group.agree(lambda: read_shards(map(Path, files), model.state_dict(), graph.owned))

    propagation = Propagation(model, graph)
    propagation.refresh()
    nodes = graph.owned[: graph.n_scored]
    vectors = propagation(torch.arange(graph.n_scored, device=group.device))
    has_facts = propagation.facts.has_facts[nodes] if propagation.facts else torch.zeros_like(nodes).bool()
    width = config.dim + sum(config.layers)
    return Shard(nodes, vectors, width, has_facts, {ATTENTION: partial(attention_tables, data, propagation)})


def _own_part(run: Run, data: Dataset, group: Group) -> LocalGraph:
    triples = data_manifest(run.folder).details["summary"]["triples"]
    sizes = Sizes.of(data)._replace(edges=2 * (len(data.train) + triples))
    # Other hosts cannot see this one's temporary folder, but they do share the run's file system.
    place = None if group.local_size == group.size else run.folder.resolve().parent
    with ExitStack() as held, group.patiently():
        scratch = partial(tempfile.TemporaryDirectory, prefix=".dglkg-parts-", dir=place)
        parts = Path(group.first(lambda: held.enter_context(scratch())))
        partition = partial(write_parts, parts=group.size, folder=parts)
        group.first(lambda: call_in_child(partition, run.folder))
        return LocalGraph.load(run.folder, sizes, parts, group)
