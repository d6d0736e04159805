"""Kill a server of RUN and its updates at random moments, and audit its events and erasures."""

import tempfile
from pathlib import Path

from tests.benchmarks.common import options
from tests.serving.nights import survive

if __name__ == "__main__":
    chosen = options(__doc__, "run", kills=30, seed=0)
    with tempfile.TemporaryDirectory() as folder:
        print(
            survive(Path(chosen.run).resolve(), Path(folder), chosen.kills, chosen.seed, erasure_chance=0.003)
        )
