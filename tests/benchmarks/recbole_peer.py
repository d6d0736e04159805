"""Train a RecBole 1.2.1 model, with its defaults, on a fixed split; write its accuracy and cost as JSON.

Run it with the Python of the environment that recbole_env.sh makes:

    ENV/bin/python tests/benchmarks/recbole_peer.py FOLDER --model KGAT --threads 1 --out KGAT.json

SASRec instead trains until its validation hit@10 reaches --goal, or for --limit CPU seconds.
"""

import argparse
import contextlib
import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import psutil

# RecBole swaps in its own copy for a data set named ml-100k, so the files go under another name.
NAME = "peer"
SPLITS = ["train", "valid", "test"]
SETTINGS = {
    "data_path": ".",
    # This keeps the split as given, and the items that have no entity.
    "benchmark_filename": SPLITS,
    "metrics": ["Recall", "NDCG"],
    "topk": [20],
    "valid_metric": "NDCG@20",
    "use_gpu": False,
    "gpu_id": "",
    "show_progress": False,
}
# RecBole's own split of sequences holds out each user's last two items. The loss of SASRec has no negatives.
NEXT_ITEM = {
    "benchmark_filename": None,
    "load_col": {"inter": ["user_id", "item_id", "timestamp"]},
    "train_neg_sample_args": None,
    "metrics": ["Hit"],
    "topk": [10],
    "valid_metric": "Hit@10",
}


def elapsed() -> tuple[float, float]:
    """Wall and CPU seconds since the process started."""
    process = psutil.Process()
    # A start time is counted from the boot time, which is known only to the second; uptime is exact.
    started = process.create_time() - psutil.boot_time()
    return round(time.clock_gettime(time.CLOCK_BOOTTIME) - started, 2), round(time.process_time(), 2)


def link_files(folder: Path, endings: list[str]) -> None:
    """Show the data set in the working folder under NAME."""
    Path(NAME).mkdir()
    for ending in endings:
        found = list(folder.glob(f"*.{ending}"))
        if len(found) != 1:
            sys.exit(f"{folder} must hold one *.{ending} file, not {len(found)}")
        Path(NAME, f"{NAME}.{ending}").symlink_to(found[0])


def restore_removed_dgl_calls() -> None:
    """Map the two calls of RecBole's KGAT that DGL has removed to their successors."""
    import dgl

    edge_subgraph = dgl.edge_subgraph
    dgl.edge_subgraph = lambda graph, edges, preserve_nodes: edge_subgraph(
        graph, edges, relabel_nodes=not preserve_nodes
    )
    dgl.DGLGraph.adjacency_matrix = dgl.DGLGraph.adj_external


def set_up(model_name: str, threads: int, overrides: dict) -> tuple:
    """A trainer, and the loaders of the three splits."""
    # Imported late, because these libraries read the environment as they load.
    import torch
    from recbole.config import Config
    from recbole.data import create_dataset, data_preparation
    from recbole.utils import get_model, get_trainer, init_logger, init_seed

    torch.set_num_threads(threads)
    if model_name == "KGAT":
        restore_removed_dgl_calls()

    # The steps of RecBole's own run_recbole, which cannot be imported without Ray.
    config = Config(model=model_name, dataset=NAME, config_dict=SETTINGS | overrides)
    init_seed(config["seed"], config["reproducibility"])
    init_logger(config)
    dataset = create_dataset(config)
    train_data, valid_data, test_data = data_preparation(config, dataset)
    init_seed(config["seed"], config["reproducibility"])
    model = get_model(model_name)(config, train_data._dataset)
    return get_trainer(config["MODEL_TYPE"], model_name)(config, model), train_data, valid_data, test_data


def train_to_goal(threads: int, goal: float, limit: float) -> dict:
    """Train SASRec. Only its steps are timed: neither making the sequences nor validating."""
    trainer, train_data, valid_data, _ = set_up("SASRec", threads, NEXT_ITEM)
    seen, predict = train_data._dataset.inter_matrix("csr"), trainer.model.full_sort_predict

    def predict_unseen(batch):
        """RecBole ranks a user's seen items too, which would cost it hits."""
        scores = predict(batch)
        scores[seen[batch["user_id"].numpy()].nonzero()] = -float("inf")
        return scores

    def batches_until(deadline: float):
        nonlocal samples
        for batch in train_data:
            samples += len(batch)
            yield batch
            if time.process_time() >= deadline:
                return

    trainer.model.full_sort_predict = predict_unseen
    validations, samples, spent, hit = [], 0, 0.0, 0.0
    while hit < goal and spent < limit:
        start = time.process_time()
        trainer._train_epoch(batches_until(start + limit - spent), len(validations))
        spent += time.process_time() - start
        hit = trainer.evaluate(valid_data, load_best_model=False)["hit@10"]
        validations.append({"epochs": samples / len(train_data._dataset), "hit@10": hit, "CPU s": spent})
        print("SASRec", validations[-1], flush=True)
    return {"samples_a_second": samples / spent, "validations": validations}


def train(model_name: str, threads: int, overrides: dict) -> dict:
    trainer, train_data, valid_data, test_data = set_up(model_name, threads, overrides)
    dataset, validations = train_data._dataset, []

    def note_validation(epoch: int, ndcg: float) -> None:
        wall, cpu = elapsed()
        validations.append({"epoch": epoch + 1, "ndcg@20": ndcg, "wall_seconds": wall, "cpu_seconds": cpu})

    _, valid = trainer.fit(train_data, valid_data, callback_fn=note_validation)
    wall, cpu = elapsed()
    test = trainer.evaluate(test_data)
    best = max(validations, key=lambda row: row["ndcg@20"])
    return {
        "model": model_name,
        "threads": threads,
        # RecBole counts a padding row among users and items.
        "users": dataset.user_num - 1,
        "items": dataset.item_num - 1,
        "epochs": len(trainer.train_loss_dict),
        "best_epoch": best["epoch"],
        "valid": dict(valid),
        "test": dict(test),
        "wall_seconds": wall,
        "cpu_seconds": cpu,
        "wall_seconds_to_best": best["wall_seconds"],
        "cpu_seconds_to_best": best["cpu_seconds"],
        "peak_memory_mb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024),
        "validations": validations,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "folder", type=Path, help="holds X.{train,valid,test}.inter, X.kg and X.link; for SASRec, X.inter"
    )
    parser.add_argument("--model", choices=["KGAT", "CKE", "BPR", "EASE", "SASRec"], required=True)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--epochs", type=int, help="stop sooner than RecBole would, for a quick check")
    parser.add_argument("--goal", type=float, default=1.0)
    parser.add_argument("--limit", type=float, default=3600.0)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    del sys.argv[1:]  # RecBole reads settings from the command line too.

    for library in ("OMP", "MKL", "OPENBLAS"):
        os.environ[f"{library}_NUM_THREADS"] = str(args.threads)
    os.environ["DGLBACKEND"] = "pytorch"
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # RecBole pickles its settings into checkpoints.

    folder = args.folder.resolve()
    args.out.parent.mkdir(parents=True, exist_ok=True)
    # RecBole writes logs and checkpoints into the working folder.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        if args.model == "SASRec":
            link_files(folder, ["inter"])
            result = train_to_goal(args.threads, args.goal, args.limit)
        else:
            link_files(folder, [*(f"{split}.inter" for split in SPLITS), "kg", "link"])
            result = train(args.model, args.threads, {"epochs": args.epochs} if args.epochs else {})
    args.out.write_text(json.dumps(result, indent=2) + "\n")


if __name__ == "__main__":
    main()
