"""The review server's guards, and its command."""

import http.client
import json
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import numpy as np

import petlut
from petlut.report.review_server import ReviewServer


def saved(name="block"):
    return petlut.load_table(f"out/{name}.plut")


def test_only_the_page_itself_can_change_a_table(calibrate, flood, serving):
    flood("block.npy")
    calibrate("block.npy")
    outside = Path("outside.plut")
    outside.write_bytes(before := Path("out/block.plut").read_bytes())
    server = serving(ReviewServer("out"))
    host, port = server.server_address
    assert host == "127.0.0.1"
    accept = f"{urlsplit(server.url).path}accept"

    def edited(**edits):
        version = server.review.version("block")
        return json.dumps(
            {"block": "block", "version": version, "edits": {"pins": {}, "dead": [], "alive": [], **edits}}
        )

    sound = edited()

    def status(path=accept, body=sound, method="POST", **headers):
        connection = http.client.HTTPConnection(host, port, timeout=60)
        connection.request(method, path, body, {"Content-Type": "application/json", **headers})
        with connection.getresponse() as response:
            assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
            return response.status

    assert status("/accept") == status("/guess/accept") == status("/", None, "GET") == 403
    assert status(Origin="http://site.example") == status(Origin="null") == status(Host="site.example") == 403
    assert status(method="GET", body=None) == 404
    assert status(**{"Content-Type": "text/plain"}) == 415
    assert status(body=None, **{"Content-Length": str(1 << 30)}) == 413
    for body in (
        "",
        "[]",
        sound.replace(': "block"', ': "../outside"'),
        edited(dead=[36]),
        edited(pins={"0": [np.nan, 5]}),
    ):
        assert status(body=body) == 400
    assert Path("out/block.plut").read_bytes() == outside.read_bytes() == before
    assert status(Origin=f"http://{host}:{port}") == 200
    assert petlut.load_table("out/block.plut").corrections.accepted


def test_the_command_prints_its_address_and_stops_cleanly(cli, calibrate, flood):
    done = cli("review", "absent")
    assert done.status == 2 and "no .plut tables" in done.err
    flood("block.npy")
    calibrate("block.npy")
    # A test run in the background inherits an ignored SIGINT.
    script = (
        "import signal, sys, petlut.cli.main as m;"
        "signal.signal(signal.SIGINT, signal.default_int_handler); sys.exit(m.main())"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, "review", "out"], stdout=subprocess.PIPE, text=True
    ) as run:
        try:
            url = run.stdout.readline().strip()
            with build_opener(ProxyHandler({})).open(url, timeout=60) as response:
                assert b"Accept" in response.read()
            taken = cli("review", "out", "--port", urlsplit(url).port)
            assert taken.status == 2 and "cannot be used" in taken.err
        finally:
            run.send_signal(signal.SIGINT)
    assert run.returncode == 0
