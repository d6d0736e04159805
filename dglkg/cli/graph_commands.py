"""The commands that work on the graph alone: `partition` and `paths`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import dglkg
from dglkg.cli.console import Encoding, Json, Overwrite, emit
from dglkg.cli.options import Data
from dglkg.storage import check_file


def partition(
    data: Data,
    parts: Annotated[int, Option(help="As many as there will be ranks.")],
    out: Annotated[Path, Option(help="The PARTS folder to write.")],
    method: Annotated[
        str, Option(help="stream, metis or random. auto keeps the better of stream and, if it fits, metis.")
    ] = "auto",
    memory: Annotated[str | None, Option(help="The budget above an idle process, such as 2GB.")] = None,
    format: Annotated[str, Option(help="dglkg to train on, or distdgl for DGL's own tools.")] = "dglkg",
    threads: Annotated[int | None, Option(help="By default, one for each core.")] = None,
    seed: Annotated[int, Option(help="For the random choices of stream and random.", min=0)] = 0,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Divide the graph among the ranks of a training."""
    report = dglkg.partition(
        data,
        parts,
        out,
        method=method,
        memory=memory,
        format=format,
        threads=threads,
        seed=seed,
        overwrite=overwrite,
    )
    emit(report, as_json)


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
