"""A simulated dynamic study: blurred, noisy frames of a label image, with seeds, blood and the truth."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
import psutil
from scipy import ndimage

from petlut.dpet.kinetics.forward import tissue_curve
from petlut.dpet.segmentation.blur import FWHM_PER_SIGMA, fwhm_per_axis
from petlut.formats.text.delimited import write_table
from petlut.support.errors import InputError
from petlut.support.files import PathLike, replacing, write_atomically
from petlut.support.progress import progress
from petlut_sim.phantoms.anatomy import CEREBELLUM, GREY, NAMES, head
from petlut_sim.phantoms.tracers import TRACERS, Tracer

_MAKER = "petlut simulation"
_RATE_SPREAD = 0.08
# Seeds come from the part of each region that the blur mixes least, as a user's would.
_PURE_PERCENTILE = 60
_SEED_CLEARANCE_MM = 8.0
_WORKING_FRAMES = 20


@dataclass(frozen=True, eq=False)
class Phantom:
    tracer: Tracer
    spacing: tuple[float, ...]
    data: np.ndarray
    """[x, y, z, frame] in Bq/mL."""
    labels: np.ndarray
    seeds: np.ndarray
    curves: np.ndarray
    """[label - 1, frame], before blur and noise."""
    parameters: dict[int, dict[str, float]]
    """The true rates and outcomes of each tissue's label."""

    def save(self, directory: PathLike) -> Path:
        """Write the study as BIDS files beside its seeds and truth, and return the image's path."""
        folder = Path(directory)
        _check_replaceable(folder)
        frames, blood = self.tracer.frames(), self.tracer.blood()
        for name, array in (("seeds.nii.gz", self.seeds), ("truth_dseg.nii.gz", self.labels)):
            self._save_image(folder / name, array)
        write_table(folder / "seeds.tsv", ["index", "name"], list(NAMES.items()))
        columns = list(self.parameters[GREY])
        rows = [[n, name, *map(self.parameters.get(n, {}).get, columns)] for n, name in NAMES.items()]
        write_table(folder / "truth_dseg.tsv", ["index", "name", *columns], rows)
        samples = np.column_stack([blood.time, blood.plasma.round(2)]).tolist()
        write_table(folder / "sub-01_recording-manual_blood.tsv", ["time", "plasma_radioactivity"], samples)
        sidecars = {
            "sub-01_recording-manual_blood.json": {
                "PlasmaAvail": True,
                "WholeBloodAvail": False,
                "MetaboliteAvail": False,
                "DispersionCorrected": False,
                "time": {"Units": "s"},
                "plasma_radioactivity": {"Units": "Bq/mL"},
            },
            "sub-01_pet.json": {
                "Manufacturer": _MAKER,
                "TracerName": self.tracer.name,
                "TracerRadionuclide": self.tracer.radionuclide,
                "Units": "Bq/mL",
                "TimeZero": "12:00:00",
                "ScanStart": 0,
                "InjectionStart": 0,
                "FrameTimesStart": frames.start.tolist(),
                "FrameDuration": frames.duration.tolist(),
                "ImageDecayCorrected": True,
                "ImageDecayCorrectionTime": 0,
            },
        }
        for name, fields in sidecars.items():
            write_atomically(folder / name, json.dumps(fields, indent=1) + "\n")
        self._save_image(folder / "sub-01_pet.nii", self.data)
        return folder / "sub-01_pet.nii"

    def _save_image(self, path: Path, array: np.ndarray) -> None:
        affine = np.diag([*self.spacing, 1.0])
        affine[:3, 3] = -(np.array(self.labels.shape) - 1) / 2 * self.spacing
        image = nibabel.Nifti1Image(array, affine)
        image.header.set_xyzt_units("mm", "sec")
        with replacing(path) as scratch:
            nibabel.save(image, scratch)


def _check_replaceable(folder: Path) -> None:
    """The files have the names of a real study's, which must not be lost."""
    sidecar = folder / "sub-01_pet.json"
    taken = [*folder.glob("sub-01_*"), *folder.glob("seeds.*")]
    if taken and not (sidecar.is_file() and _MAKER.encode() in sidecar.read_bytes()):
        raise InputError(f"{folder} holds {taken[0].name}, which is not a phantom's. Give another folder.")


def make_phantom(
    tracer: str = "fdg",
    *,
    noise: float = 10.0,
    fwhm: float = 8.0,
    noise_fwhm: float = 0.0,
    seed: int = 0,
    shape: Sequence[int] | None = None,
    spacing: Sequence[float] | None = None,
    labels: np.ndarray | None = None,
    seeds_per_class: int | None = None,
) -> Phantom:
    """Simulate one subject; `seed` draws the anatomy, the rates, the seeds and the noise.

    `noise` is the last frame's standard deviation in per cent of grey matter; other frames follow their
    counts. `noise_fwhm` (mm) correlates it in space. A `shape` without a `spacing` keeps the field of view.
    `labels` replaces the procedural head, and must use the values of `anatomy.NAMES`.
    """
    if tracer not in TRACERS:
        raise InputError(f"There is no phantom for {tracer!r}. Choose from {', '.join(TRACERS)}.")
    if not (0 <= noise < np.inf and 0 <= noise_fwhm <= 30 and seed >= 0 and (seeds_per_class or 0) >= 0):
        raise InputError("The noise, its FWHM (up to 30 mm), the seed and the seed count cannot be negative.")
    kind = TRACERS[tracer]
    grid = tuple(labels.shape if labels is not None else shape or kind.shape)
    steps = _checked_spacing(kind, grid, spacing)
    sigmas = fwhm_per_axis(fwhm) / FWHM_PER_SIGMA / steps
    rng = np.random.default_rng(seed)
    labels = head(grid, steps, rng) if labels is None else labels.astype(np.uint8)
    if np.unique(labels).tolist() != list(NAMES):
        raise InputError("The phantom's grid must hold all six tissues. Give a larger shape or finer voxels.")
    count = seeds_per_class or max(round(kind.seed_share * labels.size / len(NAMES)), 5)
    seeds = _seeds(labels, steps, count, rng)
    parameters, curves = _kinetics(kind, rng)

    frames = kind.frames()
    levels = np.sqrt(curves[GREY - 1] / (frames.duration * frames.surviving))
    levels *= noise / 100 * curves[GREY - 1, -1] / levels[-1]
    data = np.empty((*grid, len(frames)), np.float32, order="F")
    for frame in progress("Simulating frames", range(len(frames)), unit="frame"):
        speckle = rng.standard_normal(grid, np.float32)
        if noise_fwhm:
            speckle = ndimage.gaussian_filter(speckle, noise_fwhm / FWHM_PER_SIGMA / np.array(steps))
        sharp = curves[:, frame].astype(np.float32)[labels - 1]
        data[..., frame] = ndimage.gaussian_filter(sharp, sigmas) + speckle * (levels[frame] / speckle.std())
    return Phantom(kind, steps, data, labels, seeds, curves, parameters)


def _checked_spacing(
    kind: Tracer, grid: tuple[int, ...], spacing: Sequence[float] | None
) -> tuple[float, ...]:
    if len(grid) != 3 or grid[0] < 1 or min(grid[1:]) < 2:
        raise InputError("A phantom's shape is X Y Z voxels. For a single slice, X is 1.")
    needed = 4.0 * np.prod(grid, dtype=float) * (len(kind.frames()) + _WORKING_FRAMES)
    if needed > psutil.virtual_memory().available:
        raise InputError(
            f"This phantom needs {needed / 1e9:.0f} GB, more than is free. Give a smaller shape."
        )
    if spacing is None:
        extents = np.multiply(kind.shape, kind.spacing)
        extents[0] = extents[0] if kind.shape[0] > 1 else extents[2]
        spacing = np.where(np.array(grid) > 1, extents / grid, kind.spacing).round(4).tolist()
    if len(spacing) != 3 or not all(0 < step < np.inf for step in spacing):
        raise InputError("The voxel size is three lengths in mm, each above zero.")
    return tuple(spacing)


def _seeds(labels: np.ndarray, spacing: Sequence[float], count: int, rng: np.random.Generator) -> np.ndarray:
    seeds = np.zeros(labels.shape, np.uint8)
    for label in NAMES:
        inside = labels == label
        purity = ndimage.gaussian_filter(
            inside.astype(np.float32), _SEED_CLEARANCE_MM / FWHM_PER_SIGMA / np.array(spacing)
        )
        pure = np.flatnonzero(inside & (purity >= np.percentile(purity[inside], _PURE_PERCENTILE)))
        seeds.flat[rng.choice(pure, min(count, len(pure)), replace=False)] = label
    return seeds


def _kinetics(kind: Tracer, rng: np.random.Generator) -> tuple[dict[int, dict[str, float]], np.ndarray]:
    frames, blood = kind.frames(), kind.blood()
    parameters, curves = {}, np.zeros((len(NAMES), len(frames)))
    for label, typical in kind.rates.items():
        K1, k2, k3 = (typical * rng.uniform(1 - _RATE_SPREAD, 1 + _RATE_SPREAD, 3)).tolist()
        curves[label - 1] = tissue_curve(frames, blood, K1=K1, k2=k2, k3=k3)
        outcome = {"k3": k3, "Ki": K1 * k3 / (k2 + k3)} if k3 else {"VT": K1 / k2}
        parameters[label] = {"K1": K1, "k2": k2, **outcome}
    for values in parameters.values():
        if "VT" in values:
            values["BPND"] = values["VT"] / parameters[CEREBELLUM]["VT"] - 1
    return parameters, curves
