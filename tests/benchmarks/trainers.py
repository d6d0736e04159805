"""The product's trainer, outside its epoch loop, so that single steps can be timed."""

import tempfile
from pathlib import Path

from dglkg.distributed.group import join
from dglkg.graph.part import Sizes
from dglkg.training.job import build_trainer
from dglkg.training.run import Run
from dglkg.training.shards import read_shards
from dglkg.training.staging import START, stage


def trainer_for(config, data):
    with tempfile.TemporaryDirectory() as folder:
        plan = stage(config, data, Path(folder), ranks=1, resume=False)
        trainer = build_trainer(Run.open(folder), Sizes(*plan["sizes"]), None, join(config.device))
        read_shards([Path(folder, START)], trainer.model.state_dict(), trainer.owned)
    return trainer
