"""The page of `petlut review`, served to this computer only.

Neither another site nor another user of the computer can drive it. Every address begins with a random
secret; a request must name the loopback host, which defeats DNS rebinding; and a change must come as JSON
from the page's own origin.
"""

import json
import logging
import secrets
import socketserver
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from petlut.calibration.result import Corrections
from petlut.calibration.scanner.folder import BlockRow
from petlut.calibration.scanner.sources import explain
from petlut.report.drawing import draw
from petlut.report.page import render
from petlut.report.review import Review
from petlut.support.errors import InputError, PetlutError
from petlut.support.files import PathLike

_LOOPBACK = "127.0.0.1"
_MOST_REQUEST_BYTES = 1 << 20  # a pin on each of 1,600 crystals takes a tenth of it
_IDLE_SECONDS = 30
_POLICY = (
    "default-src 'none'; script-src 'nonce-{}'; style-src 'unsafe-inline'; img-src data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def _parsed(body: bytes) -> tuple[str, Corrections | None, str | None]:
    """The block, the corrections and the table version of a request."""
    try:
        request = json.loads(body)
        if "edits" not in request:
            return str(request["block"]), None, None
        pins = {int(crystal): (float(x), float(y)) for crystal, (x, y) in request["edits"]["pins"].items()}
        dead = frozenset(map(int, request["edits"]["dead"]))
        return str(request["block"]), Corrections(pins, dead), str(request["version"])
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        raise InputError("The request is not one that the review page sends.") from None


class _Handler(BaseHTTPRequestHandler):
    server: "ReviewServer"
    timeout = _IDLE_SECONDS

    def log_message(self, format: str, *args: Any) -> None:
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
        self._send(HTTPStatus.FORBIDDEN, "Open the whole address that petlut review printed.")
        return None

    def do_GET(self) -> None:
        route = self._route()
        if route == "":
            nonce = secrets.token_urlsafe()
            page = render("review.html", rows=self.server.review.blocks, nonce=nonce)
            self._send(HTTPStatus.OK, page, "text/html", nonce)
        elif route is not None:
            self._send(HTTPStatus.NOT_FOUND, "There is no such page.")

    def do_POST(self) -> None:
        route, length = self._route(), self.headers.get("Content-Length", "")
        if route is None:
            return
        if route not in ("fit", "accept", "doubt"):
            return self._send(HTTPStatus.NOT_FOUND, "There is no such action.")
        if self.headers.get_content_type() != "application/json":
            return self._send(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send JSON.")
        if not length.isdecimal() or float(length) > _MOST_REQUEST_BYTES:
            return self._send(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "The request is too long.")
        try:
            answer = self.server.answer(route, *_parsed(self.rfile.read(int(length))))
        except Exception as error:  # the page shows it, and the person's edits are not lost
            expected = isinstance(error, PetlutError | OSError)
            status = HTTPStatus.BAD_REQUEST if expected else HTTPStatus.INTERNAL_SERVER_ERROR
            return self._send(status, explain(error))
        self._send(HTTPStatus.OK, json.dumps(answer), "application/json")


class ReviewServer(socketserver.ThreadingTCPServer):
    """Listens from construction, on a free port unless told one. Call `serve_forever`, and open `url`."""

    daemon_threads = True
    allow_reuse_address = True

    def __init__(self, directory: PathLike, port: int = 0) -> None:
        self.review = Review(directory)
        self.secret = secrets.token_urlsafe(18)
        self._busy = threading.Lock()
        try:
            super().__init__((_LOOPBACK, port), _Handler)
        except (OSError, OverflowError) as error:
            raise InputError(f"Port {port} cannot be used ({error}). Give another, or none.") from None

    @property
    def url(self) -> str:
        return f"http://{_LOOPBACK}:{self.server_address[1]}/{self.secret}/"

    def answer(
        self, action: str, block: str, edits: Corrections | None, version: str | None
    ) -> dict[str, Any]:
        with self._busy:
            if action == "fit":
                version = version or self.review.version(block)
                result = self.review.fit(block, edits, version)
            else:
                result = self.review.save(block, edits, version, accepted=action == "accept")
                version = self.review.version(block)
                logging.getLogger(__name__).info("%s: saved, %s.", block, result.provenance.decision)
        row = BlockRow.of(block, result)
        return {
            "version": version,
            "status": row.status,
            "cols": result.grid[1],
            "edits": {"pins": dict(result.corrections.pins), "dead": sorted(result.corrections.dead)},
            "html": render("review_block.html", row=row, result=result, drawing=draw(result)),
        }

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A browser that hangs up needs no traceback."""
        logging.getLogger(__name__).debug("A request was dropped.", exc_info=True)

    def server_close(self) -> None:
        with self._busy:  # a save that has begun is finished
            super().server_close()
