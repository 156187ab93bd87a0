"""Simulate floods, events or a dynamic PET phantom, with their truth."""

import argparse
from pathlib import Path

from petlut.cli import options
from petlut.support.errors import Exit
from petlut_sim.commands import phantom
from petlut_sim.families import FAMILIES

# The fields of an `Exposure` that have options.
_EXPOSURE = {
    "source": (str.lower, "NAME", "ge68, na22, cs137, co60 or lu176"),
    "background": (float, "SHARE", "of the events that are lutetium-176's own"),
    "saturation": (float, "SHARE", "of the signal that SiPMs lose at 511 keV"),
    "resolution": (float, "SHARE", "FWHM at 511 keV (default 0.11)"),
    "level": (
        float,
        "SHARE",
        "the photopeak's total over one input's range (default 0.35); near 1, it clips",
    ),
    "threshold_kev": (float, "KEV", "the trigger's (default 130)"),
}


def _add_exposure(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "spectrum", "Any of these replaces a plain 511 keV spectrum with a real one."
    )
    for name, (kind, metavar, text) in _EXPOSURE.items():
        group.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar=metavar, help=text)


def configure(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="what", metavar="KIND", required=True)
    for kind, summary in (("flood", "Flood histograms"), ("events", "Events")):
        text = f"{summary} of simulated blocks, as DIR/NAME.npy; the truth goes to DIR/truth/NAME.npz."
        command = kinds.add_parser(kind, help=text, description=text)
        add = command.add_argument
        add("-o", "--output", required=True, type=Path, metavar="DIR", help="the folder to write")
        add("--family", default="bgo6", type=str.lower, choices=FAMILIES, metavar="NAME", help="%(choices)s")
        options.add_grid(command, required=False)
        add("--blocks", type=int, default=1, metavar="N", help="how many (default 1)")
        add("--counts", type=int, metavar="N", help="events for each block (default: the family's)")
        add("--seed", type=int, default=0, help="of the first block (default 0)")
        add("--run", dest="run_", type=int, default=0, metavar="N", help="other events from the same blocks")
        if kind == "flood":
            add("--bits", type=int, default=8, metavar="N", help="2^N bins a side (default 8)")
        else:
            _add_exposure(command)
        options.add_readout(command)
    phantom.configure(
        kinds.add_parser("phantom", help=phantom.__doc__.splitlines()[0], description=phantom.__doc__)
    )


def run(args: argparse.Namespace) -> int:
    if args.what == "phantom":
        return phantom.run(args)
    from petlut_sim.datasets import write_blocks
    from petlut_sim.exposures import Exposure

    family = FAMILIES[args.family].with_grid(args.grid) if args.grid else FAMILIES[args.family]
    stated = {name: value for name in _EXPOSURE if (value := getattr(args, name, None)) is not None}
    paths = write_blocks(
        args.output,
        family,
        events=args.what == "events",
        blocks=args.blocks,
        counts=args.counts,
        seed=args.seed,
        run=args.run_,
        bits=getattr(args, "bits", 8),
        readout=options.readout(args),
        exposure=Exposure(**stated) if stated else None,
    )
    written = paths[0] if len(paths) == 1 else f"{len(paths)} files to {args.output}"
    print(f"Wrote {written}: simulated {args.what}, for --grid {family.lattice}.")
    return Exit.DONE
