"""A serial port with one kind of failure: `LinkError`, with its cause and a remedy."""

import errno
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import serial

from petlut.contract.protocol import DEFAULT_BAUD
from petlut.support.errors import InputError, LinkError, PetlutError

# Every read lasts this long and takes all that comes, so nothing rests on `in_waiting`, on
# `inter_byte_timeout` or on reconfiguring the port, none of which works everywhere.
_READ_SECONDS = 0.004
_READ_BYTES = 1 << 16
_WRITE_SECONDS = 5.0
_BITS_PER_BYTE = 10
_LARGEST_WRITE = 1 << 15
_BAUDS = range(300, 100_000_001)
_URL_HANDLERS = "petlut_sim"  # for sim://; pyserial imports it by name, and only for a URL not its own
# On Windows, pyserial gives no errno, but quotes the system's error. A port that is in use denies access.
_ON_WINDOWS = {"PermissionError(": errno.EBUSY, "FileNotFoundError(": errno.ENOENT}


class Port:
    """Bytes to and from an open pyserial port. DTR and RTS are given no meaning."""

    def __init__(self, line: serial.SerialBase, name: str) -> None:
        self._line = line
        self.name = name
        # A virtual board keeps its own time, so that a slow computer does not look like a slow board.
        self.clock: Callable[[], float] = getattr(line, "monotonic", time.monotonic)

    @classmethod
    def open(cls, name: str, baud: int = DEFAULT_BAUD) -> "Port":
        """Open and lock a device or any pyserial URL."""
        if baud not in _BAUDS:
            raise InputError(f"The baud rate must be from {_BAUDS[0]} to {_BAUDS[-1]:,}, not {baud}.")
        if _URL_HANDLERS not in serial.protocol_handler_packages:
            serial.protocol_handler_packages.append(_URL_HANDLERS)
        try:
            line = serial.serial_for_url(name, baud, timeout=_READ_SECONDS, exclusive=True, do_not_open=True)
        except (ValueError, OSError) as error:
            raise InputError(f"{name} is not a port ({error}). Give a device, or sim://.") from None
        if not name.lower().startswith("rfc2217://"):  # which refuses a write timeout
            line.write_timeout = _WRITE_SECONDS + _LARGEST_WRITE * _BITS_PER_BYTE / baud
        try:
            line.open()
        except PetlutError:
            raise
        except Exception as error:
            raise LinkError(_why_not_open(name, error)) from error
        return cls(line, name)

    def seconds_for(self, count: int) -> float:
        """How long `count` bytes take on the wire."""
        return count * _BITS_PER_BYTE / self._line.baudrate

    def read(self) -> bytes:
        """What arrives within a few milliseconds."""
        with self._guarded():
            return self._line.read(_READ_BYTES)

    def write(self, data: bytes) -> None:
        with self._guarded():
            self._line.write(data)

    def close(self) -> None:
        with suppress(LinkError), self._guarded():
            self._line.close()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except PetlutError:
            raise
        except Exception as error:  # An unplug raises whatever the driver likes; termios.error is no OSError.
            raise LinkError(
                f"The link to {self.name} was lost ({error}). "
                "Check the cable and the power, close other programs on the port, and run the command again."
            ) from error


def _why_not_open(name: str, error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:  # not the port itself, but a file that it needs
        return f"{name} cannot be opened. {error.filename}: {error.strerror}."
    code = getattr(error, "errno", None)
    if code is None:
        code = next((code for spelled, code in _ON_WINDOWS.items() if spelled in str(error)), None)
    match code:
        case errno.ENOENT | errno.ENODEV | errno.ENXIO:
            from serial.tools.list_ports import comports

            found = ", ".join(sorted(port.device for port in comports())) or "none"
            return (
                f"There is no port {name} (found: {found}). Plug the board in, or try sim://, a virtual one."
            )
        case errno.EBUSY | errno.EAGAIN:
            return f"{name} is busy. Close the terminal or the other program that has it open."
        case errno.EACCES | errno.EPERM:
            return f"You may not open {name}. Join the group that owns it (often dialout), and log in again."
    return f"{name} cannot be opened as a serial port ({error}). Check its name and the baud rate."
