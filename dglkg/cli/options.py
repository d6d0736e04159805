"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Data = Annotated[Path, Argument(help="A DATA folder.")]
Run = Annotated[Path, Argument(help="A RUN folder.")]
Rerank = Annotated[
    Path | None, Option(help="A KPRN run that reorders this KGAT run's best.", metavar="KPRN_RUN")
]
Depth = Annotated[int | None, Option(help="How many candidates are re-ranked for each user. Default: 100.")]
Blend = Annotated[str | None, Option(help="Such as walk=0.5,kprn=0.2. Fitted on validation if not given.")]
Device = Annotated[str, Option(help="auto, cpu or cuda.")]
Threads = Annotated[int | None, Option(help="Threads to compute with. Default: all cores.")]

Split = Annotated[str, Option(help="test or valid.")]
ListLengths = Annotated[str, Option(help="List lengths, separated by commas.")]
Negatives = Annotated[int | None, Option(help="Rank against this many unseen items, not all.")]
Sample = Annotated[int | None, Option(help="Evaluate this many users, not all.")]
NewItems = Annotated[
    bool | None, Option("--new-items/--all-items", help="Only items with no training interactions.")
]
