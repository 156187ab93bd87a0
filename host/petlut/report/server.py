"""A page and its actions, served to this computer only.

Neither another site nor another user of the computer can drive it. Every address begins with a random
secret; a request must name the loopback host, which defeats DNS rebinding; and a change must come as JSON
from the page's own origin.
"""

import json
import logging
import secrets
import socketserver
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from petlut.support.errors import InputError, PetlutError

Json = Mapping[str, Any]
Action = Callable[[Json], Json]

_LOOPBACK = "127.0.0.1"
_IDLE_SECONDS = 30
_POLICY = (
    "default-src 'none'; script-src 'nonce-{}'; style-src 'unsafe-inline'; img-src data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


class Conflict(InputError):
    """What the page works on has changed on disk. The page offers a way on."""


@contextmanager
def reading_request() -> Iterator[None]:
    """Around the code that picks a request apart."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        raise InputError("The request is not one that the page sends.") from None


def _refusal(error: Exception) -> tuple[HTTPStatus, str]:
    if isinstance(error, PetlutError):
        return HTTPStatus.CONFLICT if isinstance(error, Conflict) else HTTPStatus.BAD_REQUEST, str(error)
    if isinstance(error, OSError) and error.strerror:
        return HTTPStatus.BAD_REQUEST, ": ".join(
            map(str, filter(None, [error.filename, error.strerror]))
        ) + "."
    logging.getLogger(__name__).error("A request failed.", exc_info=error)
    return HTTPStatus.INTERNAL_SERVER_ERROR, f"petlut failed with {error!r}. The terminal has the details."


class _Handler(BaseHTTPRequestHandler):
    server: "PageServer"
    timeout = _IDLE_SECONDS

    def log_message(self, format: str, *args: object) -> None:
        """Addresses hold the secret, so they are not logged."""

    def _send(self, status: HTTPStatus, text: str, kind: str = "text/plain", nonce: str = "none") -> None:
        body = text.encode(errors="replace")
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", _POLICY.format(nonce))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Referrer-Policy", "same-origin")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    def _route(self) -> str | None:
        """What follows the secret in the address; None, once answered, for a request that is refused."""
        host = self.headers.get("Host", "")
        secret, slash, route = self.path.removeprefix("/").partition("/")
        # Any port: a tunnel may bring the page to another one.
        local = host.partition(":")[0] in (_LOOPBACK, "localhost")
        own = self.headers.get("Origin", f"http://{host}") == f"http://{host}"
        if local and own and slash and secrets.compare_digest(secret.encode(), self.server.secret.encode()):
            return route
        self._send(HTTPStatus.FORBIDDEN, "Open the whole address that petlut printed.")
        return None

    def do_GET(self) -> None:
        route = self._route()
        if route is None:
            return
        if route:
            return self._send(HTTPStatus.NOT_FOUND, "There is no such page.")
        nonce = secrets.token_urlsafe()
        try:
            with self.server.busy:
                page = self.server.page(nonce)
        except Exception as error:
            return self._send(*_refusal(error))
        self._send(HTTPStatus.OK, page, "text/html", nonce)

    def do_POST(self) -> None:
        route, length = self._route(), self.headers.get("Content-Length", "")
        if route is None:
            return
        if route not in self.server.actions:
            return self._send(HTTPStatus.NOT_FOUND, "There is no such action.")
        if self.headers.get_content_type() != "application/json":
            return self._send(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send JSON.")
        if not length.isdecimal() or float(length) > self.server.most_request_bytes:
            return self._send(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "The request is too long.")
        try:
            with reading_request():
                request = json.loads(self.rfile.read(int(length)))
            with self.server.busy:
                answer = json.dumps(self.server.actions[route](request), allow_nan=False)
        except Exception as error:  # the page shows it, and the person's edits are not lost
            return self._send(*_refusal(error))
        self._send(HTTPStatus.OK, answer, "application/json")


class PageServer(socketserver.ThreadingTCPServer):
    """Listens from construction, on a free port unless told one. Call `serve_forever`, and open `url`.

    `page` is given the nonce that its scripts must carry. The `actions` run one at a time.
    """

    daemon_threads = True
    allow_reuse_address = True

    def __init__(
        self,
        page: Callable[[str], str],
        actions: Mapping[str, Action],
        most_request_bytes: int,
        port: int,
    ) -> None:
        self.page, self.actions, self.most_request_bytes = page, actions, most_request_bytes
        self.secret = secrets.token_urlsafe(18)
        self.busy = threading.Lock()
        try:
            super().__init__((_LOOPBACK, port), _Handler)
        except (OSError, OverflowError) as error:
            raise InputError(f"Port {port} cannot be used ({error}). Give another, or none.") from None

    @property
    def url(self) -> str:
        return f"http://{_LOOPBACK}:{self.server_address[1]}/{self.secret}/"

    def handle_error(self, request: object, client_address: object) -> None:
        """A browser that hangs up needs no traceback."""
        logging.getLogger(__name__).debug("A request was dropped.", exc_info=True)

    def server_close(self) -> None:
        with self.busy:  # a save that has begun is finished
            super().server_close()
