"""The `petlut` command.

Each subcommand is a module named by a "petlut.commands" entry point. Its docstring is its help, and it
has `configure(parser)` and `run(args) -> exit status`. It imports what it needs inside `run`, so that
help is instant and no command loads another's libraries.
"""

import argparse
import atexit
import gc
import io
import logging
import sys
from collections.abc import Sequence
from importlib import metadata

from petlut.support.errors import Exit, PetlutError

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def _parser(wanted: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="petlut", description="Crystal lookup tables for PET block detectors, and dynamic PET kinetics."
    )
    distribution = metadata.distribution("petlut")
    parser.add_argument("--version", action="version", version=f"petlut {distribution.version}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    entries = distribution.entry_points.select(group="petlut.commands")
    for entry in entries.select(name=wanted) or entries:
        module = entry.load()
        command = commands.add_parser(
            entry.name, help=module.__doc__.splitlines()[0], description=module.__doc__
        )
        module.configure(command)
        command.set_defaults(run=module.run)
    return parser


def _fail(message: object, status: int) -> int:
    print(f"petlut: {message}", file=sys.stderr)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if argv is None:
        # Importing numba and SciPy makes many objects that live to the end; collecting them is wasted time.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    arguments = list(sys.argv[1:] if argv is None else argv)
    args = _parser(arguments[0] if arguments else "").parse_args(arguments)
    handler = logging.StreamHandler()
    loggers = [logging.getLogger(name) for name in ("petlut", "petlut_fpga", "petlut_sim")]
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
    try:
        return int(args.run(args))
    except PetlutError as error:
        return _fail(error, error.exit_status)
    except BrokenPipeError:  # whoever read the output has seen enough
        return _PIPE_CLOSED
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else error, Exit.BAD_INPUT)
    except MemoryError:
        return _fail("the input needs more memory than this process may use.", Exit.BAD_INPUT)
    except UnicodeEncodeError as error:
        remedy = "Set PYTHONUTF8=1, or use a UTF-8 locale."
        return _fail(f"this locale cannot spell {error.object!a}. {remedy}", Exit.BAD_INPUT)
    except KeyboardInterrupt:
        return _fail("interrupted.", _INTERRUPTED)
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
