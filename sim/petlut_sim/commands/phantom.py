"""Simulate a dynamic PET study of a head, with seeds, blood and the truth.

The frames come from Poisson sinograms by OSEM. The FDG phantom is one sagittal slice in 46 frames;
the raclopride phantom is a volume in 26.
"""

import argparse
from pathlib import Path

from petlut.support.errors import Exit


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--tracer", choices=("fdg", "raclopride"), default="fdg", type=str.lower, help="default: fdg")
    add("-o", "--output", required=True, type=Path, metavar="DIR", help="the folder to write")
    add(
        "--noise", type=float, default=10.0, metavar="PERCENT", help="of grey matter, last frame (default 10)"
    )
    add("--fwhm", type=float, default=8.0, metavar="MM", help="the scanner's resolution (default 8)")
    add(
        "--noise-fwhm",
        type=float,
        metavar="MM",
        help="the post-filter, which correlates the noise (default: 0.7 of --fwhm; 0 for --scanner gaussian)",
    )
    add(
        "--scanner",
        choices=("osem", "gaussian"),
        default="osem",
        help="osem: Poisson sinograms, reconstructed (default); gaussian: a plain blur with Gaussian noise",
    )
    add("--uneven", type=float, default=0.0, metavar="PERCENT", help="vary the rates within each tissue")
    add("--motion", type=float, default=0.0, metavar="MM", help="move the head halfway through the scan")
    add("--drift", type=float, default=0.0, metavar="MM", help="slide the head steadily through the scan")
    add("--tumour", type=float, default=0.0, metavar="MM", help="add a tumour this wide, with no seeds")
    add("--shape", type=int, nargs=3, metavar=("X", "Y", "Z"), help="voxels; X is 1 for a single slice")
    add("--voxel", type=float, nargs=3, metavar="MM", help="voxel size (default: keep the field of view)")
    add("--seeds-per-class", type=int, metavar="N", help="seed voxels in each tissue")
    add("--seed", type=int, default=0, help="of the random anatomy, rates, seeds and noise (default 0)")


def run(args: argparse.Namespace) -> int:
    from petlut_sim.phantoms.phantom import make_phantom

    phantom = make_phantom(
        args.tracer,
        scanner=args.scanner,
        uneven=args.uneven,
        motion=args.motion,
        drift=args.drift,
        tumour=args.tumour,
        noise=args.noise,
        fwhm=args.fwhm,
        noise_fwhm=args.noise_fwhm,
        seed=args.seed,
        shape=args.shape,
        spacing=args.voxel,
        seeds_per_class=args.seeds_per_class,
    )
    path = phantom.save(args.output)
    size = "x".join(map(str, phantom.data.shape))
    print(f"Wrote {path} ({size}, simulated {phantom.tracer.name}), with its blood, seeds and truth.")
    return Exit.DONE
