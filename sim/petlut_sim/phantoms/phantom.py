"""A simulated dynamic study: the frames of a head, with seeds, blood and the truth."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
import psutil
from scipy import ndimage

from petlut.dpet.kinetics.forward import tissue_curve
from petlut.dpet.segmentation.blur import FWHM_PER_SIGMA, MAX_FWHM_MM, fwhm_per_axis
from petlut.formats.text.delimited import write_table
from petlut.support.errors import InputError
from petlut.support.files import PathLike, replacing, replacing_together, write_atomically
from petlut_sim.phantoms.anatomy import Anatomy, procedural
from petlut_sim.phantoms.imaging import POST_FILTER_SHARE, Activity, gaussian_frames, reconstructed_frames
from petlut_sim.phantoms.tracers import TRACERS, Tracer

_MAKER = "petlut simulation"
_RATE_SPREAD = 0.08
# Seeds come from the part of each region that the blur mixes least, as a user's would.
_PURE_PERCENTILE = 60
_SEED_CLEARANCE_MM = 8.0
_RATE_STEP = 0.01
# The standard deviation of the Gaussian that smooths an uneven tissue's rates.
_PATCH_MM = 12.0
_MOST_NOISE, _MOST_UNEVEN, _MOST_MM = 1000.0, 30.0, 60.0
_WORKING_COPIES = 5
_IMAGERS = {"osem": reconstructed_frames, "gaussian": gaussian_frames}


@dataclass(frozen=True, eq=False)
class Phantom:
    tracer: Tracer
    anatomy: Anatomy
    data: np.ndarray
    """[x, y, z, frame] in Bq/mL."""
    labels: np.ndarray
    seeds: np.ndarray
    curves: np.ndarray
    """[label - 1, frame], before blur and noise."""
    parameters: dict[int, dict[str, float]]
    """The true rates and outcomes of each tissue's label."""

    @property
    def spacing(self) -> tuple[float, ...]:
        return self.anatomy.spacing

    def save(self, directory: PathLike) -> Path:
        """Write the study as BIDS files beside its seeds and truth, and return the image's path."""
        folder = Path(directory)
        _check_replaceable(folder)
        with replacing_together():
            self._save_truth(folder)
            return self._save_study(folder)

    def _save_truth(self, folder: Path) -> None:
        names = self.anatomy.names
        self._save_image(folder / "seeds.nii.gz", self.seeds)
        seeded = [(n, name) for n, name in names.items() if n in self.seeds]
        write_table(folder / "seeds.tsv", ["index", "name"], seeded)
        columns = list(self.parameters[self.anatomy.label("grey")])
        rows = [[n, name, *map(self.parameters.get(n, {}).get, columns)] for n, name in names.items()]
        for stem, labels in (("truth_dseg", self.labels), ("anatomy_dseg", self.anatomy.labels)):
            self._save_image(folder / f"{stem}.nii.gz", labels)
            write_table(folder / f"{stem}.tsv", ["index", "name", *columns], rows)

    def _save_study(self, folder: Path) -> Path:
        frames, blood = self.tracer.frames(), self.tracer.blood()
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
        steps = np.multiply(self.spacing, self.labels.shape) / array.shape[:3]
        affine = np.diag([*steps, 1.0])
        affine[:3, 3] = -(np.array(array.shape[:3]) - 1) / 2 * steps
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
    scanner: str = "osem",
    noise: float = 10.0,
    fwhm: float = 8.0,
    noise_fwhm: float | None = None,
    uneven: float = 0.0,
    motion: float = 0.0,
    drift: float = 0.0,
    tumour: float = 0.0,
    seed: int = 0,
    shape: Sequence[int] | None = None,
    spacing: Sequence[float] | None = None,
    anatomy: Anatomy | None = None,
    seeds_per_class: int | None = None,
) -> Phantom:
    """Simulate one subject; `seed` draws the anatomy, the rates, the seeds and the noise.

    The `scanner` is "osem", or "gaussian" for a plain blur with Gaussian noise. `noise` is the last frame's
    standard deviation in per cent of grey matter, and `noise_fwhm` (mm) is the post-filter that correlates
    it. K1 and k3 vary smoothly within each tissue by `uneven` per cent. The head moves by `motion` mm
    halfway through, and slides by `drift` mm over the whole scan. `tumour` is the diameter in mm of one
    that has no seeds.
    A `shape` without a `spacing` keeps the field of view. `anatomy` replaces the procedural head.
    """
    if tracer not in TRACERS:
        raise InputError(f"There is no phantom for {tracer!r}. Choose from {', '.join(TRACERS)}.")
    if scanner not in _IMAGERS:
        raise InputError(f"There is no scanner {scanner!r}. Choose from {', '.join(_IMAGERS)}.")
    fwhm_per_axis(fwhm)
    if noise_fwhm is None:
        noise_fwhm = POST_FILTER_SHARE * fwhm if scanner == "osem" else 0.0
    for what, value, most in (
        ("noise", noise, _MOST_NOISE),
        ("noise's FWHM", noise_fwhm, fwhm if scanner == "osem" else MAX_FWHM_MM),
        ("unevenness", uneven, _MOST_UNEVEN),
        ("motion", motion, _MOST_MM),
        ("drift", drift, _MOST_MM),
        ("tumour's diameter", tumour, _MOST_MM),
    ):
        if not 0 <= value <= most:
            raise InputError(f"The {what} must be from 0 to {most:g}, not {value:g}.")
    if min(seed, seeds_per_class or 0) < 0:
        raise InputError("The seed and the seed count cannot be negative.")
    kind, rng = TRACERS[tracer], np.random.default_rng(seed)
    if anatomy is None:
        grid = tuple(shape or kind.shape)
        anatomy = procedural(grid, _checked_spacing(kind, grid, spacing), rng, fine=scanner == "osem")
    seeded = anatomy.names
    if tumour:
        anatomy = anatomy.with_tumour(tumour, rng)
    labels = anatomy.coarse_labels()
    if np.unique(labels).tolist() != list(anatomy.names):
        raise InputError("The phantom's grid must hold every tissue. Give a larger shape or finer voxels.")
    count = seeds_per_class or max(round(kind.seed_share * labels.size / len(seeded)), 5)
    seeds = _seeds(anatomy, labels, seeded, count, rng)
    parameters, curves, slopes = _kinetics(kind, anatomy.names, rng)
    activity = _activity(anatomy, labels, kind, curves, slopes, uneven / 100, motion, drift, rng)
    data = _IMAGERS[scanner](activity, fwhm, noise / 100, noise_fwhm, rng)
    return Phantom(kind, anatomy, np.asfortranarray(data, np.float32), labels, seeds, curves, parameters)


def _checked_spacing(
    kind: Tracer, grid: tuple[int, ...], spacing: Sequence[float] | None
) -> tuple[float, ...]:
    if len(grid) != 3 or grid[0] < 1 or min(grid[1:]) < 2:
        raise InputError("A phantom's shape is X Y Z voxels. For a single slice, X is 1.")
    needed = 4.0 * np.prod(grid, dtype=float) * len(kind.frames()) * _WORKING_COPIES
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


def _seeds(
    anatomy: Anatomy, labels: np.ndarray, classes: Iterable[int], count: int, rng: np.random.Generator
) -> np.ndarray:
    seeds = np.zeros(labels.shape, np.uint8)
    sigmas = _SEED_CLEARANCE_MM / FWHM_PER_SIGMA / np.array(anatomy.spacing)
    for label in classes:
        inside = labels == label
        purity = ndimage.gaussian_filter(anatomy.shares[label - 1], sigmas)
        pure = np.flatnonzero(inside & (purity >= np.percentile(purity[inside], _PURE_PERCENTILE)))
        seeds.flat[rng.choice(pure, min(count, len(pure)), replace=False)] = label
    return seeds


def _kinetics(
    kind: Tracer, names: dict[int, str], rng: np.random.Generator
) -> tuple[dict[int, dict[str, float]], np.ndarray, np.ndarray]:
    """Each tissue's parameters and curve, and the curve's slope against the logarithm of its last rate."""
    frames, blood = kind.frames(), kind.blood()
    parameters, (curves, slopes) = {}, np.zeros((2, len(names), len(frames)))
    for label, name in names.items():
        if name not in kind.rates:
            continue
        K1, k2, k3 = (kind.rates[name] * rng.uniform(1 - _RATE_SPREAD, 1 + _RATE_SPREAD, 3)).tolist()
        curves[label - 1] = tissue_curve(frames, blood, K1=K1, k2=k2, k3=k3, vB=kind.blood_volume)
        step = 1 + _RATE_STEP
        nudged = tissue_curve(
            frames, blood, K1=K1, k2=k2 if k3 else k2 * step, k3=k3 * step, vB=kind.blood_volume
        )
        slopes[label - 1] = (nudged - curves[label - 1]) / _RATE_STEP
        outcome = {"k3": k3, "Ki": K1 * k3 / (k2 + k3)} if k3 else {"VT": K1 / k2}
        parameters[label] = {"K1": K1, "k2": k2, "vB": kind.blood_volume, **outcome}
    for reference in (parameters[label] for label, name in names.items() if name == "cerebellum"):
        for values in parameters.values():
            if "VT" in values:
                values["BPND"] = values["VT"] / reference["VT"] - 1
    return parameters, curves, slopes


def _activity(
    anatomy: Anatomy,
    labels: np.ndarray,
    kind: Tracer,
    curves: np.ndarray,
    slopes: np.ndarray,
    uneven: float,
    motion: float,
    drift: float,
    rng: np.random.Generator,
) -> Activity:
    """Uneven tissues vary about their stated rates, so that each one's mean curve stays the stated one."""
    maps, spacing, grey = anatomy.shares, np.array(anatomy.spacing), anatomy.label("grey")
    grey_curve = curves[grey - 1]
    if uneven:
        varied = []
        for _ in range(2):
            field = ndimage.gaussian_filter(
                rng.standard_normal(labels.shape, np.float32), _PATCH_MM / spacing, mode="wrap"
            )
            field *= uneven / field.std()
            varied.append([share * (field - np.average(field, weights=share)) for share in maps])
        maps, curves = np.concatenate([maps + varied[0], varied[1]]), np.vstack([curves, slopes])
    body = 1 - anatomy.shares[0]
    return Activity(maps, curves, body, spacing, kind.frames(), labels == grey, grey_curve, motion, drift)
