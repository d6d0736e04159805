"""`demo`: every stage in turn, through the public API."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

import dglkg
from dglkg.cli.console import emit, plain
from dglkg.cli.experiment_commands import print_evaluation
from dglkg.cli.options import Json, Overwrite
from dglkg.cli.run_commands import print_rows
from dglkg.errors import DglkgError
from dglkg.progress import log
from dglkg.storage import Manifest, checksums, new_folder


def demo(
    out: Annotated[Path | None, Option(help="The folder to write. Default: a new dglkg-demo folder.")] = None,
    data: Annotated[
        Path | None, Option(help="A DATA folder to use instead of the generated catalogue.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train the hybrid on a small generated catalogue, and recommend with reasons."""
    from dglkg.data.demo import demo_catalogue

    names = (Path(f"dglkg-demo-{number}".removesuffix("-1")) for number in range(1, 10**6))
    out = out or next(name for name in names if overwrite or not name.exists())
    with new_folder(out, "demo", overwrite, inputs=data) as folder:
        log.info(
            f"Using {data}." if data else "Using a generated catalogue: its films and viewers are made up."
        )
        dataset = dglkg.Dataset.load(data) if data else demo_catalogue()
        if not len(dataset.test):
            raise DglkgError(f"the demo ends with an evaluation, and {data} has no test split")
        dataset.save(folder / "data")
        log.info(f"{dataset.n_users:,} users and {dataset.n_items:,} items. Partitioning the graph in two")
        parts = dglkg.partition(dataset, 2, folder / "parts", method="metis")
        log.info(f"The cut is {parts['edge_cut']:.0%} of the edges. Training the hybrid's two models")
        kgat, kprn, hybrid = folder / "kgat", folder / "kprn", folder / "hybrid"
        dglkg.train(dglkg.KGATConfig(epochs=15), folder / "parts", kgat)
        log.info("The first run compiles the path sampler, which takes a while")
        dglkg.train(dglkg.KPRNConfig(epochs=3, valid_size=100, init=kgat), folder / "data", kprn)
        dglkg.train(dglkg.HybridConfig(kgat=kgat, kprn=kprn), folder / "data", hybrid)

        log.info("Evaluating, and writing the report")
        model = dglkg.load(hybrid)
        evaluation = model.evaluate(k=20, baselines=True)
        user = dataset.ids[dataset.train[0, 0]].as_py()
        rows = model.recommend(user, 5, explain=True, paths=2).to_dict("records")
        model.report(folder / "report.html")
        Manifest(folder, "demo", dataset.fingerprint, {}, checksums(folder)).write()

    report = str(out / "report.html")
    if as_json:
        result = {"generated": not data, "out": str(out), "report": report}
        emit({**result, "evaluation": evaluation, "recommendations": rows}, True)
        return
    print_evaluation(evaluation)
    print()
    print_rows(rows)
    print()
    print(plain(f"The report{'' if data else ' on this generated data'} is {report}"))
    print(plain(f"To try it in a browser: dglkg serve {shlex.quote(str(out / 'hybrid'))}"))
