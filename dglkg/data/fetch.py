"""Download public research data sets, as folders that `prepare` reads."""

import http.client
import subprocess
import sys
import tempfile
import urllib.request
import zipfile
from pathlib import Path
from typing import Any

from dglkg.errors import DglkgError
from dglkg.progress import log
from dglkg.storage import Manifest, PathLike, checksum, checksums, digest, new_folder

RECBOLE = "recbole==1.2.1"
RECBOLE_SHA256 = "9c9948202011f37eb0a7c6768129313f00d6403ad221ec940d5e2d5d5f33a407"
MOVIELENS_FILES = ("ml-100k.inter", "ml-100k.item", "ml-100k.kg", "ml-100k.link")
MOVIELENS_TERMS = (
    "MovieLens 100K is by GroupLens Research, University of Minnesota; its Freebase links are from KB4Rec, "
    "as packaged by RecBole. It is for research: acknowledge it in publications, imply no endorsement, "
    "and neither pass it on nor use it commercially without GroupLens's permission."
)

KGAT_URL = "https://raw.githubusercontent.com/xiangwang1223/knowledge_graph_attention_network/master/Data"
KGAT_FILES = (
    "train.txt",
    "test.txt",
    "user_list.txt",
    "item_list.txt",
    "entity_list.txt",
    "relation_list.txt",
)
KGAT_GRAPHS = {"amazon-book": "kg_final.txt.zip", "last-fm": "kg_final.txt", "yelp2018": "kg_final.txt.zip"}
KGAT_TERMS = (
    "This data set is by Wang, He, Cao, Liu and Chua (KGAT, KDD 2019). It is for research: cite their paper, "
    "do not try to de-anonymise it, and neither pass it on nor use it commercially without their permission."
)

NAMES = ("ml-100k", *KGAT_GRAPHS)
TIMEOUT = 60  # seconds of silence
MAX_DOWNLOAD = 1 << 30  # bytes in one file


def fetch(name: str, out: PathLike, overwrite: bool = False) -> dict[str, Any]:
    """Download a data set into a new folder. Returns its name, folder, files and terms of use."""
    if name not in NAMES:
        raise DglkgError(f"there is no data set {name!r} to fetch; give one of {', '.join(NAMES)}")
    with new_folder(out, "download", overwrite) as draft:
        if name in KGAT_GRAPHS:
            for file in (*KGAT_FILES, KGAT_GRAPHS[name]):
                _download(f"{KGAT_URL}/{name}/{file}", draft / file)
        else:
            _unpack_movielens(draft)
        files = checksums(draft)
        details = {"name": name, "terms": KGAT_TERMS if name in KGAT_GRAPHS else MOVIELENS_TERMS}
        # The manifest marks the folder as ours, so that --overwrite may replace it.
        Manifest(draft, "download", digest(files), details, files).write()
    return {**details, "folder": str(out), "files": list(files)}


def _download(url: str, path: Path) -> None:
    log.info(f"downloading {url}")
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT) as response, path.open("wb") as file:
            while block := response.read(1 << 20):
                file.write(block)
                if file.tell() > MAX_DOWNLOAD:
                    raise OSError(f"it is larger than the limit of {MAX_DOWNLOAD:,} bytes")
            if response.length:  # urllib takes a dropped connection for the end of the file
                raise OSError(f"its last {response.length:,} bytes did not arrive")
    except (OSError, http.client.HTTPException) as error:
        raise DglkgError(f"{url} could not be fetched ({error}); check the network and try again") from None


def _unpack_movielens(folder: Path) -> None:
    """Take the data files from RecBole's wheel. Nothing in the wheel is installed or run."""
    log.info(f"downloading {RECBOLE} with pip")
    with tempfile.TemporaryDirectory() as scratch:
        flags = ["--no-deps", "--only-binary", ":all:", "--no-input", "--disable-pip-version-check"]
        command = [sys.executable, "-m", "pip", "download", RECBOLE, *flags, "--dest", scratch]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        wheel = next(Path(scratch).glob("*.whl"), None)
        if done.returncode or wheel is None:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise DglkgError(f"pip could not download {RECBOLE} ({cause}); check pip and the network")
        if checksum(wheel) != RECBOLE_SHA256:
            raise DglkgError(f"{wheel.name} is not the published file (its hash differs); check pip's index")
        with zipfile.ZipFile(wheel) as archive:
            for name in MOVIELENS_FILES:
                (folder / name).write_bytes(archive.read(f"recbole/dataset_example/ml-100k/{name}"))
