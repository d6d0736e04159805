"""KGAT's steps at the paper's settings, beside two plain implementations. An epoch is projected from them."""

import math
from itertools import islice

import torch

import dglkg
from dglkg.graph.backend import dgl
from dglkg.graph.devices import dgl_device
from dglkg.graph.edges import Edges
from dglkg.graph.kernels import TorchKernel
from tests.benchmarks.baselines import CooKGAT, PlainDglKGAT
from tests.benchmarks.common import answer, apart, median_seconds, options, seconds, show
from tests.models.kgat_data import trainer_for

GRAPH_STEPS = 128  # as many as are planned at once, so that planning is counted


def ours(data, precision):
    trainer, phases = (
        trainer_for(dglkg.KGATConfig(recipe="paper", device=chosen.device, precision=precision), data),
        [],
    )
    attention = median_seconds(trainer.refresh, 1)
    planning = seconds(lambda: phases.extend(trainer.epoch(1)))
    interaction, graph = phases
    return {
        "interaction step s": median_seconds(interaction.losses.__next__, 3 * chosen.repeats)
        + planning / interaction.steps,
        "graph step s": median_seconds(lambda: list(islice(graph.losses, GRAPH_STEPS)), 1) / GRAPH_STEPS,
        "attention s": attention,
    }


def plain(kind, data):
    model = kind(data, torch.device(chosen.device))
    return {
        "interaction step s": median_seconds(model.interaction_step, chosen.repeats),
        "graph step s": median_seconds(model.graph_step, chosen.repeats),
        "attention s": seconds(model.refresh_attention),
    }


def sums(data):
    device, nodes = dgl_device(torch.device(chosen.device)), data.n_nodes
    heads, _, tails = (torch.from_numpy(column).to(device) for column in Edges.of(data))
    graph = dgl.graph((tails, heads), num_nodes=nodes)
    weighted = TorchKernel(tails, heads, nodes, nodes).weighted(torch.rand(len(heads), device=device) + 0.1)
    vectors, upstream = torch.randn(2, nodes, 64, device=device)
    vectors.requires_grad_()
    kinds = {
        "weighted, ours": lambda: weighted(vectors, None),
        "copy_u_sum": lambda: dgl.ops.copy_u_sum(graph, vectors),
    }
    return {
        name: median_seconds(lambda total=total: torch.autograd.grad(total(), vectors, upstream), 7)
        for name, total in kinds.items()
    }


CONTENDERS = {
    "dglkg": lambda data: ours(data, "auto"),
    "dglkg, float32": lambda data: ours(data, "float32"),
    "sparse COO": lambda data: plain(CooKGAT, data),
    "plain DGL": lambda data: plain(PlainDglKGAT, data),
}

if __name__ == "__main__":
    chosen = options(__doc__, "data", repeats=3)
    data = dglkg.Dataset.load(chosen.data)
    if chosen.only:
        answer(**CONTENDERS[chosen.only](data))
    else:
        on_device = dgl_device(torch.device(chosen.device)).type == chosen.device
        rows = {name: apart(name) for name in CONTENDERS if on_device or name != "plain DGL"}
        steps = (
            math.ceil(len(data.train) / 1_024),
            math.ceil(2 * (len(data.train) + len(data.triples)) / 2_048),
        )
        for row in rows.values():
            row["epoch s, projected"] = (
                steps[0] * row["interaction step s"] + steps[1] * row["graph step s"] + row["attention s"]
            )
            row["step ÷ ours"] = row["interaction step s"] / rows["dglkg"]["interaction step s"]
            row["epoch ÷ ours"] = row["epoch s, projected"] / rows["dglkg"]["epoch s, projected"]
        show(rows)
        found = sums(data)
        show(
            {
                name: {"forward and backward s": time, "÷ copy_u_sum": time / found["copy_u_sum"]}
                for name, time in found.items()
            }
        )
