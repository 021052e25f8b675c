"""Answer requests over HTTP, following releases with no restart."""

import argparse
import logging
import os
import socket
from ipaddress import ip_address

from twotower.cli.request_options import add_version, function
from twotower.errors import InputError, TwoTowerError, needs_extra
from twotower.serving.request import OPTIONS

MAX_WORKERS = 256


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="default: 8000")
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="default: 127.0.0.1. There is no login, so open it to a trusted network only",
    )
    parser.add_argument("--store", metavar="URL", help="a folder or URL, in place of a config")
    parser.add_argument("--workers", type=int, default=1, metavar="N", help="processes; default: 1")
    parser.add_argument(
        "--poll-seconds",
        type=float,
        default=1,
        metavar="S",
        help="between looks at the store; default: 1",
    )
    add_version(parser)
    parser.add_argument(
        "--scorer", type=_importable, metavar="MODULE:FUNCTION", help=OPTIONS["scorer"].help
    )


def main(args: argparse.Namespace) -> None:
    # A request is too small to gain from threads, and they would fight those of other requests.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    from twotower.config import load_config
    from twotower.version.store import Store

    if not (0 < args.workers <= MAX_WORKERS and 0 < args.poll_seconds <= 86_400):
        raise InputError(
            f"Give --workers from 1 to {MAX_WORKERS}, and --poll-seconds over 0, up to a day."
        )
    store = Store(load_config(args.config).store if args.store is None else args.store)
    if args.version is not None:
        store.manifest(args.version)  # a live version may yet come, but a misspelt one will not
    with needs_extra("serve"):
        import fastapi  # noqa: F401

        from twotower.serving.http.server import Worker, serve

    with _listen(args.host, args.port) as listener:
        address, port = listener.getsockname()[:2]
        host = f"[{address}]" if ":" in address else address
        # Otherwise a web page could read users' lists, by pointing its own name at loopback.
        hosts = ["localhost", host, args.host] if ip_address(address).is_loopback else None
        logging.getLogger("twotower").info("Listening on http://%s:%d; see /docs", host, port)
        worker = Worker(store.location, args.version, args.poll_seconds, args.scorer, hosts)
        serve(worker, listener, args.workers)


def _importable(name: str) -> str:
    function(name)
    return name


def _listen(host: str, port: int) -> socket.socket:
    if not host or not 0 <= port < 2**16:
        raise InputError(f"Cannot listen on {host!r}, port {port}. Give a host and 0 to 65535.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise TwoTowerError(f"Cannot listen: {error}. Choose another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
