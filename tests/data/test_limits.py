import gzip
import os
import resource
import signal
import subprocess
import sys
import threading
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dglkg.data.database import open_database
from tests.data.saving import workbook

REFUSE_EACH = """
import sys
from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError

for path in sys.argv[1:]:
    try:
        Dataset.from_tables(triples=path)
    except DglkgError as error:
        print(error)
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
def test_files_past_the_limits_are_refused_in_little_time_and_memory(write, tmp_path):
    header, rows = b"head,relation,tail\n", (b"a" * 100 + b",b,c\n") * 10_000
    long_line = write("line.csv", header + b"a" * 17_000_000)
    with long_line.open("ab") as file:
        file.truncate(1 << 30)  # the rest of the gigabyte takes no disk
    packed = write("packed.csv.gz", gzip.compress(header) + gzip.compress(rows) * 5_000)  # 5 GB
    with zipfile.ZipFile(tmp_path / "packed.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", header + rows * 80)
    cells = pa.array(["a" * 10_000_000])
    wordy = pa.table({"head": cells, "relation": cells, "tail": cells})
    pq.write_table(wordy, tmp_path / "packed.parquet", compression="zstd")
    swapped = write("swapped.csv", header + b"".join(b"a,%d,r\n" % number for number in range(100_000)))

    long_cell = write("cell.csv", header + b"a,b,c\n" + b"a" * 140_000 + b",b,c\n")
    packed_json = write("packed.jsonl.gz", gzip.compress(b'{"head": "a"}\n' * 100_000) * 3_000)
    packed_rdf = write("packed.nt.gz", gzip.compress(b"<a:a> <a:b> <a:c> .\n" * 100_000) * 3_000)
    packed_workbook = write("packed.xlsx", workbook(Sheet1=[["a" * 10_000]] * 4_000))

    expected = {
        long_cell: "line 3 has a cell of more than 131,072 characters",
        **dict.fromkeys((packed_json, packed_rdf, packed_workbook), "more than 200 times"),
        long_line: "more than 16,000,000 characters",
        packed: "more than 200 times",
        tmp_path / "packed.zip": "more than 200 times",
        tmp_path / "packed.parquet": "more than 200 times",
        swapped: "100,000 distinct relations and the limit is 2,000",
    }
    command = [sys.executable, "-c", REFUSE_EACH, *expected]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, timeout=120, check=True)
    *messages, peak_kilobytes = done.stdout.splitlines()
    for message, (path, words) in zip(messages, expected.items(), strict=True):
        assert path.name in message and words in message
    assert int(peak_kilobytes) < 700_000


def test_an_interrupted_statement_leaves_no_scratch_files(tmp_path):
    """The statement would take days, so the test ends only if it is really stopped."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), open_database(near=tmp_path) as database:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            database.rows("SELECT sum(hash(range) % 7) FROM range(1000000000000000)")
    finally:
        signal.signal(signal.SIGINT, before)
    assert not list(tmp_path.iterdir())
