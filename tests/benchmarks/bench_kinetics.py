"""Agreement of the kinetic fits with kinfitr and tpcclib on real scans, their flags, and their speed.

Usage: python tests/benchmarks/bench_kinetics.py DATA [--petpal PYTHON]

DATA holds kinetics/ and bids-sidecars/. PYTHON is the interpreter of an environment that has PETPAL.
"""

import argparse
import csv
import logging
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares
from scipy.signal import fftconvolve

from petlut import InputError, dpet
from petlut.dpet.study.scan import read_scan

PETPAL = """
import sys, time
import numpy as np
from petpal.kinetic_modeling.tac_fitting import TACFitter
from petpal.kinetic_modeling.tcms_as_convolutions import gen_tac_2tcm_cpet_from_tac as model
data = np.load(sys.argv[1])
def fit(curve):
    TACFitter(pTAC=data["blood"], tTAC=np.array([data["mid"], curve]), tcm_func=model).run_fit()
fit(data["curves"][0])
start = time.process_time()
for curve in data["curves"]:
    fit(curve)
print((time.process_time() - start) / len(data["curves"]))
"""


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def agreement(what, differences, unit="%"):
    size = np.abs(differences)
    print(f"| {what} | {len(size)} | {np.median(size):.2g}{unit} | {size.max():.2g}{unit} |")


def pbr28(folder):
    published = [row for row in rows(folder / "kinfitr_fits.tsv") if row["at_bound"] != "True"]
    fixed = {"vb": 0.05, "delay": 0}
    for model, theirs, settings in (("1tcm", "1TCM", fixed), ("2tcm", "2TCM", fixed), ("logan", "Logan", {})):
        wanted = [row for row in published if row["model"] == theirs]
        fits = {
            scan: dpet.fit(
                folder / f"{scan}_tacs.tsv", model=model, blood=folder / f"{scan}_blood.tsv", **settings
            )
            for scan in {row["scan"] for row in wanted}
        }
        ratios = np.array([fits[row["scan"]][row["region"]]["VT"] / float(row["VT"]) for row in wanted])
        agreement(f"PBR28 `{model}` VT, kinfitr", 100 * (ratios - 1))


def pib(folder):
    table = folder / "AD06_man_fullROI.csv"
    for column, settings in (("DVR_no_k2", {}), ("DVR_k2prime_0p2", {"k2prime": 0.2})):
        fit = dpet.fit(table, model="logan-ref", reference="cerebellum", **settings)
        published = rows(folder / "tpcclib_reflogan_published.tsv")
        differences = [fit[row["region"]]["DVR"] - float(row[column]) for row in published]
        agreement(f"PiB `logan-ref` DVR{', k2prime 0.2' if settings else ''}, tpcclib", differences, "")
    tacs = dpet.read_tacs(table)
    curves = dict(zip(tacs.names, tacs.curves, strict=True))
    published = [row for row in rows(folder / "kinfitr_fits.tsv") if row["model"] == "SRTM"]
    chosen = [curves[row["region"]] for row in published]
    for what, frames in (("unweighted", unweighted(tacs.scan.frames)), ("default weights", tacs.scan.frames)):
        fits = dpet.fit_curves(chosen, frames, "srtm", reference=curves["cerebellum"])
        ratios = fits.values["BPND"] / [float(row["bp"]) for row in published]
        agreement(f"PiB `srtm` BPND, {what}, kinfitr", 100 * (ratios - 1))
    gridded = {
        points: np.array(
            [gridded_srtm(curve, curves["cerebellum"], tacs.scan.frames, points) for curve in chosen]
        )
        for points in (1024, 16384)
    }
    ours = dpet.fit_curves(chosen, unweighted(tacs.scan.frames), "srtm", reference=curves["cerebellum"])
    agreement(
        "PiB `srtm` BPND, unweighted, a 16,384-point grid", 100 * (ours.values["BPND"] / gridded[16384] - 1)
    )
    agreement(
        "(The same grid fit at 1,024 points, kinfitr)",
        100 * (gridded[1024] / [float(row["bp"]) for row in published] - 1),
    )


def gridded_srtm(curve, reference, frames, points):
    """BPND with the reference resampled on an even grid, to show what the grid's spacing does."""
    minutes = np.r_[0, frames.mid] / 60
    grid = np.linspace(0, minutes[-1], points)
    resampled = np.interp(grid, minutes, np.r_[0, reference])

    def residuals(parameters):
        r1, k2, rate = parameters[0], parameters[1], parameters[1] / (1 + parameters[2])
        convolved = fftconvolve(resampled, np.exp(-rate * grid))[:points] * grid[1]
        return np.interp(minutes[1:], grid, r1 * resampled + (k2 - r1 * rate) * convolved) - curve

    return least_squares(residuals, [1, 0.1, 1.5]).x[2]


def unweighted(frames):
    return dpet.Frames(frames.start, frames.end, weight=np.ones(len(frames)))


def fdg(folder):
    tacs = dpet.read_tacs(folder / "demo_2tcm_realdata.tsv")
    blood = dpet.read_blood(folder / "demo_2tcm_input_as_fitted.tsv", tacs.scan, blood_time_unit="min")
    published = float(rows(folder / "kinfitr_fits.tsv")[0]["Ki"])
    for what, frames in (("unweighted", unweighted(tacs.scan.frames)), ("default weights", tacs.scan.frames)):
        fits = dpet.fit_curves(tacs.curves[-1], frames, "2tcm-irr", blood=blood, vb=0.05, delay=0)
        agreement(f"FDG `2tcm-irr` Ki, {what}, kinfitr", 100 * (fits.values["Ki"] / published - 1))


def mc1(folder):
    print("\n| MC1 scan, `2tcm` | Regions | Median K1 | Median VT | Delay, s | Unflagged | Units mended |")
    print("|---|---|---|---|---|---|---|")
    for table in sorted(folder.glob("derivatives/petprep/*/*/pet/*_tacs.tsv")):
        subject, session = table.parts[-4:-2]
        blood = next((folder / subject / session / "pet").glob("*_blood.tsv"))
        parameters = dpet.fit(table, model="2tcm", blood=blood).parameters
        fits, mended = parameters.fits, any("by 1000" in note for note in parameters.notes)
        k1, vt = (np.nanmedian(fits.values[name]) for name in ("K1", "VT"))
        print(
            f"| {subject} {session} | {len(fits.flags)} | {k1:.3f} | {vt:.2f} | {fits.delay:.1f} "
            f"| {sum(not flags for flags in fits.flags)} | {'yes' if mended else 'no'} |"
        )


def flagged(folder):
    """How many measured curves are `ok`, under models that suit their tracer and models that do not."""

    def share(rows):
        flags = [row["flags"] for row in rows if row["flags"] != "reference region"]
        return f"{flags.count('ok')} of {len(flags)} | {sum('misfit' in each for each in flags)}"

    print("\n| Data | Model | `ok` | Flagged as misfit |\n|---|---|---|---|")
    for study in ("pbr28", "mc1"):
        for model in ("2tcm", "logan", "1tcm", "2tcm-irr", "patlak"):
            print(f"| {study} | `{model}` | {share(dpet.fit_folder(folder / study, model=model).rows())} |")
    for model in ("srtm", "srtm2", "logan-ref"):
        fit = dpet.fit(folder / "pib" / "AD06_man_fullROI.csv", model=model, reference="cerebellum")
        print(f"| pib | `{model}` | {share(fit.parameters.rows())} |")
    tacs = dpet.read_tacs(folder / "fdg" / "demo_2tcm_realdata.tsv")
    blood = dpet.read_blood(
        folder / "fdg" / "demo_2tcm_input_as_fitted.tsv", tacs.scan, blood_time_unit="min"
    )
    for model in ("2tcm-irr", "patlak", "1tcm", "logan"):
        (flags,) = dpet.fit_curves(tacs.curves[-1], tacs.scan.frames, model, blood=blood).flags
        print(f"| fdg | `{model}` | {share([{'flags': '; '.join(flags) or 'ok'}])} |")


def sidecars(folder):
    print("\n| Sidecar | Result |\n|---|---|")
    for path in sorted(folder.rglob("*_pet.json")):
        try:
            scan, _ = read_scan(path, sidecar=path)
            result = f"{len(scan.frames)} frames to {scan.frames.end[-1]:g} s, {scan.units}"
        except InputError as error:
            result = f"refused: {str(error).removeprefix(f'{path}: ')}"
        print(f"| {path.relative_to(folder).parts[0]} {path.name} | {result} |")


def plain_fit(curve, frames, blood):
    """The usual script: convolve on a one-second grid, sample at mid-frame, start once."""
    grid = np.arange(0, frames.end[-1] + 1)
    size = 1 << int(2 * len(grid)).bit_length()
    spectrum = np.fft.rfft(np.interp(grid, blood.time, blood.plasma), size)
    whole = np.interp(frames.mid, blood.time, blood.whole_blood)

    def residuals(parameters):
        k1, k2, k3, k4, vb = parameters
        gap = np.sqrt((k2 + k3 + k4) ** 2 - 4 * k2 * k4)
        slow, fast = (k2 + k3 + k4 - gap) / 2, (k2 + k3 + k4 + gap) / 2
        impulse = (k3 + k4 - slow) * np.exp(-slow * grid / 60) + (fast - k3 - k4) * np.exp(-fast * grid / 60)
        tissue = np.fft.irfft(spectrum * np.fft.rfft(impulse, size))[: len(grid)] * k1 / gap / 60
        return np.sqrt(frames.weights) * ((1 - vb) * np.interp(frames.mid, grid, tissue) + vb * whole - curve)

    return least_squares(residuals, [0.1, 0.1, 0.1, 0.1, 0.05], bounds=(1e-4, 1))


def seconds(work, repeats):
    work()
    start = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - start) / repeats


def speed(folder, petpal):
    tacs = dpet.read_tacs(folder / "cgyu_1_tacs.tsv")
    frames, curves = tacs.scan.frames, tacs.curves
    blood = dpet.read_blood(folder / "cgyu_1_blood.tsv", tacs.scan)

    def ours(some, delay=0):
        return dpet.fit_curves(some, frames, "2tcm", blood=blood, delay=delay)

    times = {
        "petlut, one curve a call": seconds(lambda: [ours(curve) for curve in curves], 30) / len(curves),
        "petlut, a scan's six curves in one call": seconds(lambda: ours(curves), 100) / len(curves),
        "petlut, the same with the delay searched": seconds(lambda: ours(curves, None), 5) / len(curves),
        "scipy least_squares": seconds(lambda: [plain_fit(c, frames, blood) for c in curves], 1)
        / len(curves),
    }
    if petpal:
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch) / "scan.npz"
            np.savez(
                file,
                blood=[blood.time / 60, blood.plasma],
                mid=frames.mid / 60,
                curves=np.tile(curves, (5, 1)),
            )
            times["PETPAL"] = float(subprocess.check_output([petpal, "-c", PETPAL, file]).split()[-1])
    print("\n| 2TCM with vB | CPU ms a curve | Times the first row |\n|---|---|---|")
    for what, taken in times.items():
        print(f"| {what} | {1000 * taken:.2f} | {taken / times['petlut, one curve a call']:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--petpal")
    args = parser.parse_args()
    logging.getLogger("petlut").setLevel(logging.ERROR)
    print("| Quantity and reference | Fits | Median difference | Largest |\n|---|---|---|---|")
    for study in (pbr28, pib, fdg, mc1):
        study(args.data / "kinetics" / study.__name__)
    flagged(args.data / "kinetics")
    sidecars(args.data / "bids-sidecars")
    speed(args.data / "kinetics" / "pbr28", args.petpal)


if __name__ == "__main__":
    main()
