"""From the files to RecBole KGAT's final NDCG@20, for RecBole 1.2.1 and for dglkg, on one split.

RecBole's results are kept in --out, since its KGAT takes most of an hour.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import dglkg
from tests.benchmarks.common import command, options, show

HERE = Path(__file__).parent


def recbole(model):
    result, environment = Path(chosen.out, f"{model}.json"), Path(chosen.out, "environment")
    if not result.exists():
        if not environment.exists():
            subprocess.run(["bash", HERE / "recbole_env.sh", environment], check=True)
        flags = ["--model", model, "--threads", str(chosen.threads), "--out", result]
        subprocess.run(
            [environment / "bin/python", HERE / "recbole_peer.py", chosen.folder, *flags], check=True
        )
    peer = json.loads(result.read_text())
    assert peer["threads"] == chosen.threads
    return peer


if __name__ == "__main__":
    chosen = options(__doc__, "folder", threads=1, out="runs/recbole")
    peers = {model: recbole(model) for model in ("KGAT", "BPR", "EASE")}
    rows = {
        f"RecBole {model}, to its best epoch": {
            "epochs": peer["best_epoch"],
            **peer["test"],
            "CPU s": peer["cpu_seconds_to_best"],
            "peak MB": peer["peak_memory_mb"],
        }
        for model, peer in peers.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        data, run = f"{folder}/data", f"{folder}/run"
        _, preparing = command(
            "-m", "dglkg", "prepare", chosen.folder, "--min-rating", 0, "--out", data, "--json"
        )
        for epochs in range(1, 100):  # each a whole command from the start; validation says when it is enough
            flags = [
                "--epochs",
                epochs,
                "--threads",
                chosen.threads,
                "--device",
                chosen.device,
                "--overwrite",
                "--json",
            ]
            result, cost = command("-m", "dglkg", "train", "kgat", data, "--out", run, *flags)
            if result["valid"]["ndcg@20"] >= peers["KGAT"]["valid"]["ndcg@20"]:
                break
        test = dglkg.load(run).evaluate(k=20)["metrics"]
    spent = preparing["CPU s"] + cost["CPU s"]
    rows["dglkg prepare and train"] = {
        "epochs": epochs,
        **{name: test[name] for name in peers["KGAT"]["test"]},
        "CPU s": spent,
        "peak MB": cost["peak MB"],
    }
    show({name: row | {"÷ ours": row["CPU s"] / spent} for name, row in rows.items()})
