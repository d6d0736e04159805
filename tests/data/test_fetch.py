import hashlib
import io
import subprocess
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from dglkg.data import fetch as source
from dglkg.data.dataset import Dataset
from dglkg.data.fetch import fetch
from dglkg.errors import DglkgError
from tests.data.views import facts, pairs


def zipped(files: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


@pytest.fixture
def served(monkeypatch):
    """The files of a loopback server that stands in for the authors' repository."""
    files = {"train.txt": b"0 0\n", "test.txt": b"0 1\n", "kg_final.txt": b"0 0 2\n"}
    files |= {f"{kind}_list.txt": b"org_id remap_id\n" for kind in ("user", "item", "entity", "relation")}
    files["kg_final.txt.zip"] = zipped({"kg_final.txt": "0 0 2\n"})

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = files.get(Path(self.path).name)
            self.send_response(404 if content is None else 200)
            self.send_header("Content-Length", "100" if content == b"cut" else str(len(content or b"")))
            self.end_headers()
            self.wfile.write(content or b"")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(source, "KGAT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield files
        server.shutdown()


@pytest.fixture
def wheel(monkeypatch):
    """A generated wheel, and a stand-in for pip that downloads it."""
    files = {"inter": "user\titem\nu\ti\n", "item": "item\ni\n", "kg": "head\trelation\ttail\n", "py": ""}
    files["link"] = "item\tentity\n"
    content = zipped({f"recbole/dataset_example/ml-100k/ml-100k.{end}": text for end, text in files.items()})

    def pip(command, **_):
        assert {"download", "recbole==1.2.1", "--no-deps", "--only-binary"} < set(command)
        (Path(command[command.index("--dest") + 1]) / "recbole.whl").write_bytes(content)
        return subprocess.CompletedProcess(command, 0, "", "")

    monkeypatch.setattr(subprocess, "run", pip)
    return content


@pytest.mark.parametrize("name", ["amazon-book", "last-fm", "yelp2018"])
def test_a_fetched_set_prepares(served, tmp_path, name):
    result = fetch(name, tmp_path / "raw")
    assert "research" in result["terms"]
    assert ("kg_final.txt" in result["files"]) == (name == "last-fm")
    assert facts(Dataset.from_folder(tmp_path / "raw")) == {("item:0", "0", "0:2")}


def test_a_second_fetch_needs_overwrite(served, tmp_path):
    fetch("last-fm", tmp_path / "raw")
    served["train.txt"] = b"5 5\n"
    with pytest.raises(DglkgError, match="--overwrite"):
        fetch("last-fm", tmp_path / "raw")
    fetch("last-fm", tmp_path / "raw", overwrite=True)
    assert (tmp_path / "raw" / "train.txt").read_text() == "5 5\n"


@pytest.mark.parametrize(
    ("content", "message"), [(None, "404"), (b"cut", "97 bytes"), (b"long " * 9, "limit")]
)
def test_a_failed_download_leaves_nothing(served, tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(source, "MAX_DOWNLOAD", 20)
    served["test.txt"] = content
    with pytest.raises(DglkgError, match=f"test.txt could not be fetched.*{message}"):
        fetch("last-fm", tmp_path / "raw")
    assert list(tmp_path.iterdir()) == []


def test_only_data_files_come_out_of_the_wheel(wheel, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "RECBOLE_SHA256", hashlib.sha256(wheel).hexdigest())
    result = fetch("ml-100k", tmp_path / "raw")
    assert result["files"] == ["ml-100k.inter", "ml-100k.item", "ml-100k.kg", "ml-100k.link"]
    assert "GroupLens" in result["terms"]
    assert pairs(Dataset.from_folder(tmp_path / "raw")) == {("u", "i")}


def test_another_wheel_is_refused(wheel, tmp_path):
    with pytest.raises(DglkgError, match="hash differs"):
        fetch("ml-100k", tmp_path / "raw")
    assert list(tmp_path.iterdir()) == []


def test_a_failure_of_pip_is_passed_on(tmp_path, monkeypatch):
    failure = subprocess.CompletedProcess([], 1, "", "retrying\nERROR: no index\n")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: failure)
    with pytest.raises(DglkgError, match=r"\(ERROR: no index\)"):
        fetch("ml-100k", tmp_path / "raw")


def test_an_unknown_name_lists_the_known(tmp_path):
    with pytest.raises(DglkgError, match="ml-100k, amazon-book, last-fm, yelp2018"):
        fetch("../other", tmp_path / "raw")
