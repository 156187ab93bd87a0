"""Look through the blocks in doubt in a browser, mend them, and accept them.

The page is served to this computer only, until Ctrl-C. Each decision is saved as it is made.
"""

import argparse
from pathlib import Path

from petlut.cli.serving import add_serving_options, serve


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIR", help="a folder that calibrate wrote")
    add_serving_options(parser)


def run(args: argparse.Namespace) -> int:
    from petlut.report.review_server import ReviewServer

    server = ReviewServer(args.directory, args.port)
    blocks, failed = server.review.blocks, len(server.review.failed)
    news = f"In doubt: {sum(row.status == 'review' for row in blocks)} of {len(blocks) + failed}."
    return serve(server, args, f"{news} Failed: {failed}." if failed else news)
