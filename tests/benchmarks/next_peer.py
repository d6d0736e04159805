"""CPU seconds of training until validation hit@10 reaches a goal, for KGAT and for RecBole 1.2.1's SASRec.

OMP_NUM_THREADS=1 python -m tests.benchmarks.next_peer FOLDER DATA ENVIRONMENT --limit SECONDS

FOLDER holds {train,valid,test}.parquet, in which each user's last item is the test and the one before is
validation. DATA is prepared from it, and recbole_env.sh makes ENVIRONMENT. Both models rank all the items
that a user has not seen, and the time to measure that is left out.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd

import dglkg
from tests.benchmarks.common import options, show


class Enough(Exception):
    """Ends the training."""


def kgat(run):
    """The last validation, which is the first at the goal or past the limit."""
    validations, start = [], time.process_time()

    def on_epoch(row):
        nonlocal start
        spent = time.process_time() - start
        hit = dglkg.load(run, device="cpu", threads=chosen.threads).evaluate("valid", k=10)["metrics"][
            "hit@10"
        ]
        validations.append({"epochs": row["epoch"], "hit@10": hit, "CPU s": spent})
        print("KGAT", validations[-1], flush=True)
        if hit >= chosen.goal or spent >= chosen.limit:
            raise Enough
        start = time.process_time() - spent

    with suppress(Enough):
        config = dglkg.KGATConfig(threads=chosen.threads, device="cpu")
        dglkg.train(config, chosen.data, run, on_epoch=on_epoch)
    return validations[-1]


def sasrec(scratch):
    splits = (pd.read_parquet(Path(chosen.folder, f"{name}.parquet")) for name in ("train", "valid", "test"))
    events = pd.concat(split.sort_values("timestamp", kind="stable") for split in splits)
    # RecBole splits by times in float32, where places in the sequence cannot tie.
    events["timestamp"] = events.groupby("user").cumcount()
    names = {"user": "user_id:token", "item": "item_id:token", "timestamp": "timestamp:float"}
    events[list(names)].rename(columns=names).to_csv(scratch / "next.inter", sep="\t", index=False)
    script, out = Path(__file__).with_name("recbole_peer.py"), scratch / "SASRec.json"
    flags = [f"--{name}={getattr(chosen, name)}" for name in ("threads", "goal", "limit")]
    python = Path(chosen.environment, "bin/python")
    subprocess.run([python, script, scratch, "--model", "SASRec", "--out", out, *flags], check=True)
    result = json.loads(out.read_text())
    return result["validations"][-1] | {"samples a second": result["samples_a_second"]}


if __name__ == "__main__":
    chosen = options(__doc__, "folder", "data", "environment", threads=1, goal=0.28, limit=3600.0)
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = kgat(Path(scratch, "run")), sasrec(Path(scratch))
    show({"dglkg KGAT": ours, "RecBole SASRec": theirs})
    if ours["hit@10"] < chosen.goal:
        sys.exit(f"KGAT did not reach {chosen.goal}, so there is no ratio")
    bound = "" if theirs["hit@10"] >= chosen.goal else "more than "
    print(f"\nSASRec takes {bound}{theirs['CPU s'] / ours['CPU s']:.1f} times as long to reach {chosen.goal}")
