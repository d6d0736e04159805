"""`serve`: check where the server may listen, open its socket, and start it."""

import ipaddress
import os
import re
import socket
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dglkg.arguments import MIN_PEOPLE, at_least_one, id_list
from dglkg.data.journal import Journal
from dglkg.errors import DglkgError, option
from dglkg.progress import log
from dglkg.serving.http.answer_log import LINE_START
from dglkg.storage import PathLike
from dglkg.storage.outputs import check_place

TOKEN_VARIABLE = "DGLKG_TOKEN"
EXTRA_PACKAGES = ("fastapi", "uvicorn", "prometheus_client")
HOST_PATTERN = r"[a-z0-9][a-z0-9._-]*|[0-9a-f:]+"  # a name or an IPv4 address, or an IPv6 address


def serve(
    run: PathLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    workers: int = 1,
    journal: PathLike | None = None,
    log_answers: PathLike | None = None,
    allow_no_token: bool = False,
    allow_host: str | Sequence[str] | None = None,
    hide_relations: str | Sequence[str] | None = None,
    max_hops: int | None = None,
    min_people: int = MIN_PEOPLE,
    phrases: PathLike | None = None,
    on_ready: Callable[[dict[str, Any]], None] | None = None,
) -> None:
    """Answer HTTP requests with a run, until the process gets SIGTERM or SIGINT.

    If the environment variable DGLKG_TOKEN is set, requests must carry it as a bearer token.

    Args:
        run: A RUN folder, or a link to one. When the link is repointed or the run is replaced, and on
            SIGHUP, the server loads it again and switches over. If that fails, it keeps the run that it has.
        host: The address to listen on. Any but a loopback address needs a token, or `allow_no_token`.
        port: The port to listen on, or 0 for any that is free.
        workers: How many processes answer. Each uses one core, and they share one copy of the run.
        journal: The SQLite file for events, hidden items and erased users. It is made if it is missing.
        log_answers: A file to which each list is appended, as JSON Lines. It names no user.
        allow_no_token: Listen on any address without a token.
        allow_host: Further host names that a server with no token answers to, such as that of a proxy.
        hide_relations: Relations that no reason may cite.
        max_hops: The most hops in a reason.
        min_people: A reason through other people is given only if it holds for this many.
        phrases: A TOML file with your own wording for reasons. It is read again at each switch.
        on_ready: Called once the server answers, with its `url`, its `pid` and the fields of /health.
    """
    at_least_one(workers=workers, max_hops=max_hops, min_people=min_people)
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    family, address = _address(host, port)
    is_local = ipaddress.ip_address(address[0]).is_loopback
    if token is None and not allow_no_token and not is_local:
        raise DglkgError(
            f"other machines could reach {host!r} and read any user's recommendations; put a secret token in "
            f"the environment variable {TOKEN_VARIABLE}, or give {option('allow_no_token', True)}"
        )
    if missing := [name for name in EXTRA_PACKAGES if not find_spec(name)]:
        raise DglkgError(f"serving needs {', '.join(missing)}; run: pip install 'dglkg[serve]'")

    from dglkg.serving.http.guard import Access, host_in

    names = [host] if is_local else [host, socket.gethostname()]
    for name in map(str, id_list(allow_host or [])):
        if not re.fullmatch(HOST_PATTERN, host_in(name)):
            raise DglkgError(f"{option('allow_host')} takes one name, such as shop.example, not {name!r}")
        names.append(name)
    access = Access(token, frozenset(map(host_in, names)), is_local)

    # asyncio turns off Nagle's algorithm only for sockets that name their protocol. With it on, each
    # answer on a kept connection would wait 40 ms.
    with socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP) as listener:
        url = _bind(listener, address)

        def announce(identity: dict[str, Any]) -> None:
            log.info(f"serving {identity['run']} at {url} (process {os.getpid()})")
            if on_ready:
                on_ready({"url": url, "pid": os.getpid(), **identity})

        opened, answer_log = _open_files(run, journal, log_answers)
        # These import torch, so they wait until the port is ours.
        from dglkg.serving.http.served_run import Wording
        from dglkg.serving.http.supervisor import Supervisor

        wording = Wording(hide_relations, max_hops, min_people, phrases)
        Supervisor(Path(run), wording, opened, workers, listener).serve(access, answer_log, announce)


def _open_files(
    run: PathLike, journal: PathLike | None, log_answers: PathLike | None
) -> tuple[Journal | None, Path | None]:
    """Make the journal and the answer log. Neither may lie in a run, which it must outlive."""
    opened, answer_log = None, None if log_answers is None else Path(log_answers).absolute()
    if journal is not None:
        check_place(journal, run, "journal")
        opened = Journal(journal, create=True)
    if answer_log:
        check_place(answer_log, (run, journal), "log_answers")
        answer_log.parent.mkdir(parents=True, exist_ok=True)
        with answer_log.open("a+b") as file:
            file.seek(0)
            if file.read(len(LINE_START)) not in (b"", LINE_START):
                raise DglkgError(
                    f"{log_answers} is not a log of answers; give {option('log_answers')} another file"
                )
    return opened, answer_log


def _address(host: str, port: int) -> tuple[socket.AddressFamily, tuple[Any, ...]]:
    if not 0 <= port <= 65_535:
        raise DglkgError(f"{option('port')} must be from 0 to 65535, not {port}")
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError) as error:
        raise DglkgError(f"{option('host')} is {host!r}, which is not an address ({error})") from None
    family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    return family, address


def _bind(listener: socket.socket, address: tuple[Any, ...]) -> str:
    """Take the port before the slow load, so that a busy one is reported at once. Returns the URL."""
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind(address)
    except OSError as error:
        raise DglkgError(
            f"cannot listen on {address[0]}, port {address[1]}: {error.strerror}; "
            f"choose another {option('host')} or {option('port')}"
        ) from None
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
