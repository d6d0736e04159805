"""The launch scripts: with a real torchrun on loopback, and with stand-ins for Slurm and for the network."""

import os
import signal
import socket

import pytest
import torch

import dglkg
from tests.support import ROOT, finish, history, small, small_flags, start, wait_for

LAUNCH = ROOT / "launch"

# Python imports this in every process of the job. It kills the rank of the first attempt before it has
# begun, and that of the second once the new run has a checkpoint.
KILLER = """
import os, sys
attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")
if attempt == "0":
    os.kill(os.getpid(), 9)
if attempt:
    import logging

    def kill_in_the_second_epoch(record):
        if attempt == "1" and record.getMessage().startswith("epoch 2"):
            os.kill(os.getpid(), 9)
        return True

    logging.getLogger("dglkg").addFilter(kill_in_the_second_epoch)
"""


@pytest.mark.skipif(torch.__version__ < "2.4", reason="torchrun 2.3 closes its rendezvous when a rank fails")
def test_overwrite_holds_until_the_run_is_replaced_and_then_restarts_resume(data_folder, tmp_path):
    run = tmp_path / "run"
    dglkg.train(small("kgat", epochs=1, seed=5), data_folder, run)
    (tmp_path / "sitecustomize.py").write_text(KILLER)
    flags = ["--out", run, "--overwrite", "--epochs", 3, *small_flags("kgat")]
    job = start(LAUNCH / "one-host.sh", 1, "kgat", data_folder, *flags, PYTHONPATH=f"{ROOT}:{tmp_path}")
    _, log = finish(job)
    assert [line["epoch"] for line in history(run)] == [1, 2, 3]
    assert log.count("exitcode: -9") == 2 and log.count("epoch 1") == 1


def test_a_mistake_is_not_tried_again(tmp_path):
    _, log = finish(start(LAUNCH / "one-host.sh", 1, "kgat", "data", "--no-such-flag", cwd=tmp_path), code=2)
    assert log.count("No such option") == 1 and "Traceback" not in log


@pytest.fixture
def stand_ins(tmp_path):
    """Gives a function that puts shell scripts on the PATH, and returns the variables to start a job with."""

    def install(route="", **scripts):
        scripts = {
            "torchrun": 'printf "%s\\n" "$@" "gloo=$GLOO_SOCKET_IFNAME" "gpu=$DGLKG_REQUIRE_GPU"',
            "getent": "echo 192.0.2.1 STREAM first",
            "ip": f'if [ "$2" = route ]; then echo "{route}"; else echo "3: ib0 inet $5/24"; fi',
            "scontrol": "printf 'first\\nsecond\\n'",
            "srun": '[ "$1 $2" = "--kill-on-bad-exit=1 --cpus-per-task=16" ] && shift 2 && "$@"',
            **scripts,
        }
        for name, body in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        return {"PATH": f"{tmp_path}:{os.environ['PATH']}", "GLOO_SOCKET_IFNAME": ""}

    return install


def torchrun_line(*words, **variables):
    """What the stand-in for torchrun was given, with a bar around each word."""
    return "|" + finish(start(*words, **variables))[0].replace("\n", "|")


SEVERAL_HOSTS = [LAUNCH / "several-hosts.sh", 2, 4, "192.0.2.1:29400", "kgat", "parts", "--out", "run"]


@pytest.mark.parametrize(
    ("route", "expected"),
    [
        ("local 192.0.2.1 dev lo src 192.0.2.1 uid 0", "read_timeout=90,is_host=1|--local-addr|192.0.2.1|"),
        ("192.0.2.1 dev ib0 src 192.0.2.2 uid 0", "read_timeout=90|--local-addr|192.0.2.2|"),
    ],
    ids=["the first host", "another host"],
)
def test_a_host_takes_its_address_from_the_route_to_the_first(stand_ins, route, expected):
    line = torchrun_line(*SEVERAL_HOSTS, JOIN_TIMEOUT="90", **stand_ins(route))
    assert f"|join_timeout=90,{expected}" in line and "|gloo=ib0|" in line


def test_local_addr_may_name_each_host(stand_ins):
    line = torchrun_line(*SEVERAL_HOSTS, LOCAL_ADDR="%h-ib", **stand_ins())
    assert f"|--local-addr|{socket.gethostname().split('.')[0]}-ib|" in line


def test_a_failure_keeps_its_exit_code_and_a_signal_reaches_torchrun(stand_ins, tmp_path):
    finish(start(*SEVERAL_HOSTS, **stand_ins(torchrun="exit 7")), code=7)
    waiting = f"trap 'exit 9' TERM; sleep 0.2; touch {tmp_path}/ready; while :; do sleep 0.05; done"
    job = start(*SEVERAL_HOSTS, **stand_ins(torchrun=waiting))
    wait_for((tmp_path / "ready").exists, job)
    job.send_signal(signal.SIGINT)
    finish(job, code=9)


def slurm_job(**changes):
    job = {"JOB_NODELIST": "n[1-2]", "JOB_ID": "1230077", "CPUS_PER_TASK": "16", "JOB_NUM_NODES": "2"}
    return {f"SLURM_{name}": value for name, value in (job | {"SUBMIT_DIR": str(ROOT)} | changes).items()}


def test_slurm_starts_a_rank_for_each_gpu_on_a_port_of_the_jobs_own(stand_ins):
    command = [LAUNCH / "slurm.sh", "kgat", "my parts", "--out", "run"]
    line = torchrun_line(*command, **slurm_job(GPUS_ON_NODE="4"), **stand_ins())
    assert line.startswith("|--nnodes|2|--nproc-per-node|4|")
    assert "|--rdzv-endpoint|first:20077|--rdzv-id|1230077|" in line
    assert line.endswith("|train|kgat|my parts|--out|run|gloo=|gpu=1|")
    assert torchrun_line(*command, **slurm_job(), **stand_ins()).endswith("|gpu=|")


@pytest.mark.parametrize(("restarts", "overwrites"), [("0", True), ("1", False)])
def test_a_requeued_job_does_not_overwrite(stand_ins, data_folder, restarts, overwrites):
    command = [LAUNCH / "slurm.sh", "kgat", "parts", f"--out={data_folder}", "--overwrite"]
    variables = stand_ins(torchrun='echo "$DGLKG_OLD_MANIFEST"') | slurm_job(RESTART_COUNT=restarts)
    assert ("manifest.json" in torchrun_line(*command, **variables)) == overwrites
