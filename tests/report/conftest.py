import csv
import threading
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from petlut_sim.detector import make_block


@cache
def _flood(seed, gain, draw):
    block = make_block("bgo6", seed)
    return replace(block, pmt_gains=(gain * block.pmt_gains[0], *block.pmt_gains[1:])).flood(50_000, draw)


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Work in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def flood(here):
    """`flood(name, seed)` saves a flood of the 6x6 block `seed`, or a stack for several, and returns it."""

    def save(name, seed=0, *, gain=1.0, draw=0):
        counts = _flood(seed, gain, draw) if isinstance(seed, int) else [_flood(s, gain, draw) for s in seed]
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(here / name, counts)
        return counts

    return save


@pytest.fixture
def gapped(here):
    """`gapped(name)` saves a 6x6 flood that has a dark edge column, and returns the block."""

    def save(name):
        block = make_block("bgo6", 1)
        block = replace(block, efficiency=block.efficiency * (np.arange(36) % 6 > 0))
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(here / name, block.flood(100_000))
        return block

    return save


@pytest.fixture
def calibrate(cli, here):
    """`petlut calibrate ... -o out`, for a 6x6 grid unless the arguments give another."""
    return lambda *arguments: cli("calibrate", "--grid", "6x6", "-o", "out", *arguments)


@pytest.fixture
def summary(here):
    """The rows of a CSV by their block."""

    def read(path="out/summary.csv"):
        with (here / path).open(encoding="utf-8", newline="") as file:
            return {row["block"]: row for row in csv.DictReader(file)}

    return read


@pytest.fixture
def serving():
    """`serving(server)` runs a page's server until the test ends, or until `serving.stop(server)`."""
    running = []

    def start(server):
        running.append(server)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        return server

    def stop(server):
        running.remove(server)
        server.shutdown()
        server.server_close()

    start.stop = stop
    yield start
    for server in [*running]:
        stop(server)


@pytest.fixture
def cut_off():
    """`cut_off(page)` lists what a reader cannot see: boxes that hide part of their contents, and whatever
    lies beyond the edge of the page."""
    script = """boxes => boxes.filter((box) => {
        const [style, { right, width }] = [getComputedStyle(box), box.getBoundingClientRect()];
        const overflows = box.scrollHeight > box.clientHeight + 1 || box.scrollWidth > box.clientWidth + 1;
        return (width && right > innerWidth + 1) || (overflows && /auto|hidden|scroll/.test(style.overflow));
    }).map((box) => box.outerHTML.slice(0, 80))"""
    return lambda page: page.locator("main *:not(svg *, .viewport, .cells *)").evaluate_all(script)
