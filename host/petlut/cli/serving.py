"""What the commands that serve a page have in common."""

import argparse
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from petlut.support.errors import Exit

if TYPE_CHECKING:
    from petlut.report.server import PageServer


def add_serving_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=0, help="the TCP port to serve on (default: a free one)")
    parser.add_argument("--no-browser", action="store_true", help="only print the page's address")


def serve(server: "PageServer", args: argparse.Namespace, news: str) -> int:
    """Print the address, open it for a person at a terminal, and serve until Ctrl-C."""
    import threading
    import webbrowser

    with server, suppress(KeyboardInterrupt):
        print(f"{news} Open this address; Ctrl-C stops.", file=sys.stderr)
        print(server.url, flush=True)
        if sys.stdout.isatty() and not args.no_browser:
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.serve_forever()
    return Exit.DONE
