"""The service with its HTTP server, for the command and for Python callers."""

import ipaddress
import os
import socket
from contextlib import ExitStack
from pathlib import Path
from threading import Thread
from typing import Any, Self
from urllib.parse import quote

import uvicorn

from auricle.core.errors import InputError
from auricle.serve.app import create_app
from auricle.serve.config import load_config
from auricle.serve.security import load_token
from auricle.serve.service import Service

SHUTDOWN_TIMEOUT_SECONDS = 2


class Server:
    """Runs `auricle serve` on background threads, within a `with` block.

    `config` is a TOML file. Each of `overrides` replaces one of its keys, except that `sources` adds to its sources:
    `Server(sources={"hall": "rtsp://camera.local/stream"}, data="history", port=0)`. Port 0 selects a free port.
    Inside the block, `url`, `token` and `login_url` are set.
    """

    def __init__(self, config: str | Path | None = None, **overrides: Any) -> None:
        self.config = load_config(config, **overrides)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.service = Service(self.config)
            stack.callback(self.service.close)
            listening_socket = stack.enter_context(_bind_socket(self.config.host, self.config.port))
            self.token = load_token(self.service.config.data)
            self.url = _format_url(self.config.host, *listening_socket.getsockname()[:2])
            self.login_url = f"{self.url}/login?token={quote(self.token, safe='')}"
            uvicorn_config = uvicorn.Config(
                create_app(self.service, self.token),
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,  # It would contain the login link.
                timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
            )
            http_server = uvicorn.Server(uvicorn_config)
            thread = Thread(target=http_server.run, args=([listening_socket],), name="auricle HTTP", daemon=True)
            self.service.start()
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, http_server, "should_exit", True)
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()


def _bind_socket(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "Unknown host"
        raise InputError(f"Cannot listen on {host}, port {port}: {reason}. Pass another --host or --port.") from None


def _format_url(host: str, bound_address: str, port: int) -> str:
    if ipaddress.ip_address(bound_address).is_unspecified:
        host = socket.gethostname()
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"
