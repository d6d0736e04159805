"""KGAT's trainer outside its epoch loop, so that single steps can be timed."""

from dglkg.distributed.group import connect
from dglkg.graph.edges import Edges
from dglkg.models.kgat.local_graph import LocalGraph
from dglkg.models.kgat.start import set_starting_weights
from dglkg.models.kgat.trainer import KGATTrainer


def trainer_for(config, data):
    trainer = KGATTrainer(
        config.fitted_to(data), LocalGraph.whole(data, Edges.of(data), connect(config.device))
    )
    set_starting_weights(trainer.propagation)
    return trainer
