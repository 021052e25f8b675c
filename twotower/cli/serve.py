"""Answer requests over HTTP, following releases with no restart."""

import argparse
import logging
import os
import socket
from ipaddress import ip_address

from twotower.cli.request_options import add_options
from twotower.errors import InputError, TwoTowerError, needs_extra


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="default: 8000")
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="default: 127.0.0.1. There is no login, so open it to a trusted network only",
    )
    add_options(parser, ["scorer"])


def main(args: argparse.Namespace) -> None:
    from twotower.config import load_config

    store = load_config(args.config).store
    # A request is too small to gain from threads, and they would fight those of other requests.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    with needs_extra("serve"):
        import uvicorn
        from fastapi.middleware.trustedhost import TrustedHostMiddleware

        from twotower.serving.http.app import create_app

    app = create_app(store, args.scorer)
    with _listen(args.host, args.port) as listener:
        address, port = listener.getsockname()[:2]
        host = f"[{address}]" if ":" in address else address
        if ip_address(address).is_loopback:
            # Otherwise a web page could read users' lists, by pointing its own name at loopback.
            app.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", host, args.host])
        logging.getLogger("twotower").info("Listening on http://%s:%d; see /docs", host, port)
        config = uvicorn.Config(app, log_level="warning", access_log=False, proxy_headers=False)
        uvicorn.Server(config).run([listener])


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
