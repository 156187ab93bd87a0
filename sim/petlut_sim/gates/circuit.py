"""Any logic on one clock, as two kinds of node over one store of bits.

A look-up gives the stored bit that its inputs address, so it is a gate, a register's output or a RAM's.
A write stores a bit at the clock's edge. Only the nodes whose inputs have changed are evaluated.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from graphlib import TopologicalSorter
from itertools import product
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import ArrayLike, NDArray

from petlut.support.jit import kernel

Net = int | str  # as Yosys names them; "0", "1" and "x" are constants
Indices = NDArray[np.int32]
_WORD = 32


class _Node(NamedTuple):
    place: int  # of its first bit in the store
    inputs: tuple[Net, ...]  # the address, lowest first; a write's are followed by its enable and its bit
    output: Net | None  # None for a write


class Circuit:
    """Collects nodes. `Simulation` runs them."""

    def __init__(self) -> None:
        self.nodes: list[_Node] = []
        self.store = bytearray()

    def stored(self, bits: ArrayLike) -> int:
        """The place of these new bits in the store."""
        place = len(self.store)
        self.store += np.asarray(bits, np.uint8).tobytes()
        return place

    def look_up(self, place: int, address: Sequence[Net], output: Net | None = None) -> Net:
        self.nodes.append(_Node(place, tuple(address), output := output or f"inner {len(self.nodes)}"))
        return output

    def write(self, place: int, address: Sequence[Net], enable: Net, bit: Net) -> None:
        """No two writes may reach the same bit."""
        self.nodes.append(_Node(place, (*address, enable, bit), None))

    def gate(self, function: Callable[..., int], *inputs: Net, output: Net | None = None) -> Net:
        table = [function(*levels[::-1]) & 1 for levels in product((0, 1), repeat=len(inputs))]
        return self.look_up(self.stored(table), inputs, output)

    def register(self, bit: Net, enable: Net = "1", first: int = 0, output: Net | None = None) -> Net:
        self.write(place := self.stored([first]), (), enable, bit)
        return self.look_up(place, (), output)


class Simulation:
    """A circuit from power-up. `run` stops after a clock in which one of the `watched` nets has changed."""

    def __init__(self, circuit: Circuit, watched: Sequence[Net]) -> None:
        drivers = {node.output: node for node in circuit.nodes if node.output}
        needs = {net: [own for own in node.inputs if own in drivers] for net, node in drivers.items()}
        nodes = [drivers[net] for net in TopologicalSorter(needs).static_order()]
        nodes += [node for node in circuit.nodes if not node.output]
        self._numbers: dict[Net, int] = defaultdict(lambda: len(self._numbers))
        self._readers: dict[Net, list[int]] = defaultdict(list)
        users: dict[int, list[int]] = defaultdict(list)
        for index, node in enumerate(nodes):
            users[node.place] += [index] * bool(node.output)
            for net in node.inputs:
                self._readers[net].append(index)

        outputs = np.array([self._numbers[node.output] if node.output else -1 for node in nodes], np.int32)
        self._graph = (
            np.array([node.place for node in nodes], np.int32),
            outputs,
            *_joined([[self._numbers[net] for net in node.inputs] for node in nodes]),
            *_joined([self._readers[node.output] if node.output else users[node.place] for node in nodes]),
            np.array([node.output in watched for node in nodes]),
        )
        one = self._numbers["1"]
        self._levels = (np.arange(len(self._numbers)) == one).astype(np.uint8)
        self._store = np.frombuffer(circuit.store, np.uint8).copy()
        self._due = np.zeros(len(nodes) // _WORD + 1, np.int64)
        self._wake(range(len(nodes)))

    def __getitem__(self, net: Net) -> int:
        return int(self._levels[self._numbers[net]])

    def __setitem__(self, net: Net, level: int) -> None:
        if self._readers[net] and self[net] != level:
            self._levels[self._numbers[net]] = level
            self._wake(self._readers[net])

    def run(self, clocks: int) -> int:
        """Returns how many of the clocks have passed."""
        return _run(clocks, self._levels, self._store, self._due, *self._graph)

    def _wake(self, nodes: Sequence[int]) -> None:
        for node in nodes:
            self._due[node // _WORD] |= 1 << node % _WORD


def _joined(lists: list[list[int]]) -> tuple[Indices, Indices]:
    """Where each list starts, and all their items."""
    starts = np.cumsum([0, *map(len, lists)], dtype=np.int32)
    return starts, np.array([item for own in lists for item in own], np.int32)


@kernel
def _run(
    clocks: int,
    levels: NDArray[np.uint8],
    store: NDArray[np.uint8],
    due: NDArray[np.int64],
    places: Indices,
    outputs: Indices,
    input_starts: Indices,
    inputs: Indices,
    follower_starts: Indices,
    followers: Indices,
    watched: NDArray[np.bool_],
) -> int:
    """Look-ups come in the order of their dependencies, and writes last, so one pass is one clock."""
    written = np.empty(len(places), np.int32)
    for clock in range(clocks):
        writes, seen = 0, False
        for word in range(len(due)):
            while due[word]:
                node = word * _WORD + trailing_zeros(due[word])  # type: ignore[call-arg]
                due[word] &= due[word] - 1
                first, end, output = input_starts[node], input_starts[node + 1], outputs[node]
                at = places[node]
                for k in range(end - first - 2 * (output < 0)):
                    at += levels[inputs[first + k]] << k
                if output < 0:
                    if levels[inputs[end - 2]] and store[at] != levels[inputs[end - 1]]:
                        store[at] ^= 1
                        written[writes] = node
                        writes += 1
                elif levels[output] != store[at]:
                    levels[output] ^= 1
                    seen |= watched[node]
                    for k in range(follower_starts[node], follower_starts[node + 1]):
                        due[followers[k] // _WORD] |= 1 << followers[k] % _WORD
        for node in written[:writes]:
            for k in range(follower_starts[node], follower_starts[node + 1]):
                due[followers[k] // _WORD] |= 1 << followers[k] % _WORD
        if seen:
            return clock + 1
        if not writes:
            break
    return clocks
