"""A signal that arrives while compiled code runs ends the command like any other."""

import signal
import sys

import pytest

from tests.support import finish, start

PROGRAM = """
import ctypes, numba, numpy
from dglkg.cli import app, main

send = ctypes.CDLL(None)["raise"]
send.argtypes = [ctypes.c_int]

@numba.njit
def two_arrays(number):
    send(number)
    return numpy.zeros(1), numpy.zeros(1)

@app.command()
def work(number: int):
    two_arrays(0)  # signal 0 is none: this only compiles
    two_arrays(number)
    raise SystemError("a real fault")

main()
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_inside_compiled_code_gives_no_traceback(stop):
    process = start(sys.executable, "-c", PROGRAM, "work", int(stop))
    assert "Traceback" not in finish(process, 128 + stop)[1]


def test_a_fault_with_no_signal_behind_it_is_shown():
    assert "a real fault" in finish(start(sys.executable, "-c", PROGRAM, "work", 0), 1)[1]
