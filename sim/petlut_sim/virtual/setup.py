"""What a virtual board is made of, from a sim:// URL or from options, and the folder that keeps its flash."""

import math
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import numpy as np
from filelock import FileLock, Timeout

from petlut.support.errors import InputError, LinkError
from petlut.support.files import write_atomically
from petlut_fpga.config import Config, named
from petlut_sim.virtual import nor, source
from petlut_sim.virtual.board import VirtualBoard

IMAGE = "flash.bin"
UNIQUE_ID = "unique-id.txt"
_CONFIG_FIELDS = (
    *("adc_bits", "coord_bits", "max_crystals", "blocks", "tag_bits"),
    *("flood", "record_events", "buffer_bytes", "flash_base"),
)
OPTIONS = (
    "config",
    *_CONFIG_FIELDS,
    "max_grid",
    "readout",
    "detector",
    "seed",
    "events",
    "rate",
    "power_cut",
)


@dataclass(frozen=True)
class Setup:
    config: Config = named("virtual")  # noqa: RUF009 (it is frozen)
    state: Path | None = None
    detector: str = "bgo6"
    seed: int = 0
    events: Path | None = None  # a recording, in place of the simulated detector
    rate: float | None = None  # events a second
    power_cut: float = math.inf  # seconds after power-up
    fresh_id: int = 0x5649_5254_5541_4C00  # "VIRTUAL": the flash chip's ID, unless a folder keeps another

    @classmethod
    def from_url(cls, url: str) -> Self:
        """`sim://[DIR][?NAME=VALUE&...]`"""
        folder, _, query = url.partition("://")[2].partition("?")
        return cls.from_options(Path(folder).expanduser() if folder else None, map(unquote, query.split("&")))

    @classmethod
    def from_options(cls, state: Path | None, options: Iterable[str]) -> Self:
        """Each option is "NAME=VALUE", with a name from `OPTIONS`."""
        pairs = (option.partition("=") for option in options if option)
        given = {name.lower().replace("-", "_"): value for name, _, value in pairs}
        for name in given.keys() - OPTIONS:
            raise InputError(f"A virtual board has no option {name!r}. Choose from {', '.join(OPTIONS)}.")
        numbers: dict[str, Any] = {
            name: _whole(name, given[name]) for name in given.keys() & {*_CONFIG_FIELDS, "seed"}
        }
        amounts = {name: _positive(name, given[name]) for name in given.keys() & {"rate", "power_cut"}}
        seed = numbers.pop("seed", cls.seed)
        config = named(given.get("config", "virtual").lower())
        if "max_grid" in given:
            numbers["max_grid"] = given["max_grid"]
        if "readout" in given:
            from petlut.formats.sensors import read_readout

            numbers["readout"] = read_readout(given["readout"])
        return cls(
            config=replace(config, **numbers).simulated(),
            state=state,
            detector=given.get("detector", cls.detector).lower(),
            seed=seed,
            events=Path(given["events"]).expanduser() if "events" in given else None,
            rate=amounts.get("rate"),
            power_cut=amounts.get("power_cut", cls.power_cut),
        )

    @contextmanager
    def powered(self) -> Iterator[VirtualBoard]:
        """The board, with power until the block ends."""
        with ExitStack() as stack:
            events = self._source()
            flash = (
                stack.enter_context(_kept(self.state))
                if self.state
                else nor.NorFlash(nor.blank(), self.fresh_id, asleep=True)
            )
            board = VirtualBoard(self.config, flash, events, self.rate)
            stack.callback(board.power_off)
            yield board

    def _source(self) -> source.Source:
        if self.events is None:
            return source.simulated(self.detector, self.seed, self.config.layout.readout)
        from petlut.formats.inputs import read_events
        from petlut.formats.options import DEFAULTS

        readout = self.config.layout.readout
        return source.recorded(read_events(self.events, DEFAULTS.for_readout(readout)), readout)


def _whole(name: str, text: str) -> int:
    if not re.fullmatch(r"0x[0-9a-f]{1,16}|[0-9]{1,18}", text, re.IGNORECASE):
        raise InputError(f"The virtual board's {name} must be a whole number, not {text!r}.")
    return int(text, 10 if text.isdecimal() else 16)


def _positive(name: str, text: str) -> float:
    try:
        if 0 < (value := float(text)) < math.inf:
            return value
    except ValueError:
        pass
    raise InputError(f"The virtual board's {name} must be a number above 0, not {text!r}.")


@contextmanager
def _kept(folder: Path) -> Iterator[nor.NorFlash]:
    """A chip whose every change goes straight to its image in `folder`."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give a folder for the virtual board's flash memory.")
    folder.mkdir(parents=True, exist_ok=True)
    image, unique_id = folder / IMAGE, folder / UNIQUE_ID
    try:
        held = FileLock(folder / ".lock", thread_local=False).acquire(blocking=False)
    except Timeout:
        raise LinkError(
            f"The virtual board in {folder} is busy. Stop the other program that has it."
        ) from None
    with held:
        if not image.exists():
            write_atomically(image, nor.blank().tobytes())
        if not unique_id.exists():
            write_atomically(unique_id, f"{secrets.token_hex(8)}\n")
        digits = unique_id.read_text(errors="replace").strip()
        if image.stat().st_size != nor.SIZE or not re.fullmatch("[0-9a-f]{16}", digits):
            raise InputError(
                f"{folder} does not hold a virtual board: {IMAGE} must have {nor.SIZE:,} bytes and "
                f"{UNIQUE_ID} 16 hexadecimal digits. Give another folder."
            )
        yield nor.NorFlash(np.memmap(image, np.uint8, "r+"), int(digits, 16), asleep=True)
