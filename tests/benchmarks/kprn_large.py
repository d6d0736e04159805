"""The memory that a default KPRN takes on a large DATA: for a few steps with validation, and to serve."""

import tempfile
from pathlib import Path

from tests.benchmarks.common import options, show
from tests.benchmarks.large_training import watched

if __name__ == "__main__":
    chosen = options(__doc__, "data", threads=1, steps=5, epoch_size=4_000, valid_size=200, user="0")
    settings = [f"--set={name}={getattr(chosen, name)}" for name in ("epoch_size", "valid_size")]
    with tempfile.TemporaryDirectory() as folder:
        run, limits = Path(folder, "run"), ["--max-steps", chosen.steps, "--threads", chosen.threads]
        _, training = watched("train", "kprn", chosen.data, "--out", run, *limits, *settings)
        _, serving = watched("recommend", run, "--user", chosen.user, "--explain")
    show({"train": training, "recommend": serving})
