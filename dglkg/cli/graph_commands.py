"""The commands that work on the graph alone: `partition` and `paths`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import dglkg
from dglkg.cli.console import Encoding, Json, Overwrite, emit
from dglkg.storage import check_file

Data = Annotated[Path, Argument(help="A DATA folder.")]


def partition(
    data: Data,
    parts: Annotated[int, Option(help="As many as there will be ranks.")],
    out: Annotated[Path, Option(help="The PARTS folder to write.")],
    method: Annotated[str, Option(help="metis, or random for comparison.")] = "metis",
    seed: Annotated[int, Option(help="The seed of the random method.", min=0)] = 0,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Divide the graph among the ranks of a training."""
    emit(dglkg.partition(data, parts, out, method=method, seed=seed, overwrite=overwrite), as_json)


def paths(
    data: Data,
    pairs: Annotated[Path, Option(help="A table of user, item.")],
    out: Annotated[Path, Option(help="The .parquet file to write.")],
    max_hops: Annotated[int, Option(help="From 2 to 6.")] = 5,
    per_pair: Annotated[int, Option(help="The most paths for one pair.")] = 16,
    walks: Annotated[int, Option(help="Random walks from each user and item.")] = 128,
    max_degree: Annotated[int | None, Option(help="Avoid entities with more edges than this.")] = None,
    pattern: Annotated[list[str] | None, Option(help="Such as 'interact>Genre>~Genre'. Repeatable.")] = None,
    workers: Annotated[int, Option(help="Processes, for each rank.")] = 1,
    seed: int = 0,
    encoding: Encoding = "utf-8",
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Sample paths from users to items with DGL random walks."""
    from dglkg.data.queries import read_pairs

    check_file(out, overwrite)
    queries = read_pairs(pairs, encoding)
    sampler = dglkg.PathSampler(
        data,
        max_hops=max_hops,
        per_pair=per_pair,
        walks=walks,
        max_degree=max_degree,
        patterns=pattern or (),
        seed=seed,
        workers=workers,
    )
    emit(sampler.write(queries, out, overwrite=overwrite), as_json)
