"""A segmented study, and its files."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from petlut.dpet.parameters import ParameterTable
from petlut.dpet.study.dynamic_image import Study
from petlut.dpet.study.images import write_image
from petlut.dpet.study.labels import write_label_names
from petlut.dpet.study.tacs import Tacs, write_tacs
from petlut.support.errors import InputError
from petlut.support.files import PathLike, write_atomically

_FILES = (
    "dseg.nii.gz",
    "dseg.tsv",
    "probseg.nii.gz",
    "probseg.json",
    "entropy.nii.gz",
    "tacs.tsv",
    "kinpar.tsv",
)


@dataclass(frozen=True, eq=False)
class Segmentation:
    study: Study
    labels: np.ndarray
    """[x, y, z] in the seeds' own label values; 0 outside the mask and where there is no data."""
    probabilities: np.ndarray
    """[x, y, z, class], with the classes in the order of `names`."""
    entropy: np.ndarray
    """[x, y, z] in bits."""
    names: dict[int, str]
    tacs: Tacs
    """Every class's curve."""
    parameters: ParameterTable
    """The fit of each class that is not background."""
    background: tuple[int, ...]
    method: str
    fwhm: tuple[float, ...] | None
    iterations: int
    sources: tuple[Path, ...]
    """The input files that an output might be named like, which `save` never replaces."""

    def save(self, directory: PathLike) -> list[Path]:
        """Write the images and tables, named after the study, and return their paths."""
        paths = output_paths(directory, self.study.stem, self.sources)
        dseg, dseg_names, probseg, probseg_sidecar, entropy, tacs, kinpar = paths
        images = {probseg: self.probabilities, entropy: self.entropy, dseg: self.labels}
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda path: write_image(path, images[path], self.study), images))
        write_label_names(dseg_names, self.names)
        sidecar = {"LabelMap": list(self.names.values()), "Method": self.method, "FWHM": self.fwhm}
        write_atomically(probseg_sidecar, json.dumps(sidecar, indent=2) + "\n")
        write_tacs(tacs, self.tacs)
        self.parameters.save(kinpar)
        return paths


def output_paths(directory: PathLike, stem: str, sources: tuple[Path, ...]) -> list[Path]:
    paths = [Path(directory) / f"{stem}_{name}" for name in _FILES]
    for path in paths:
        if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
            raise InputError(f"The results would replace the input {path}. Give another output folder.")
    return paths
