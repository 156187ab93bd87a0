"""A segmented study, and its files."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from petlut.dpet.parameters import ParameterTable
from petlut.dpet.study.dynamic_image import Study
from petlut.dpet.study.images import write_image
from petlut.dpet.study.label_names import write_label_names
from petlut.dpet.study.motion import Motion
from petlut.dpet.study.tacs import Tacs, write_tacs
from petlut.support.errors import InputError
from petlut.support.files import PathLike, replacing_together, write_atomically

_FILES = (
    "dseg.nii.gz",
    "dseg.tsv",
    "probseg.nii.gz",
    "probseg.json",
    "entropy.nii.gz",
    "unexplained.nii.gz",
    "motion.tsv",
    "tacs.tsv",
    "kinpar.tsv",
)


@dataclass(frozen=True, eq=False)
class Segmentation:
    study: Study
    """With its frames realigned, if the head moved."""
    labels: np.ndarray
    """[x, y, z] in the seeds' own label values; 0 outside the mask and where there is no data."""
    probabilities: np.ndarray
    """[x, y, z, class], with the classes in the order of `names`."""
    entropy: np.ndarray
    """[x, y, z] in bits."""
    unexplained: np.ndarray
    """[x, y, z]: what the classes do not explain, as a share of the activity."""
    motion: Motion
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
        """Write the images and tables, named after the study, and return their paths.

        They all replace an earlier result's, or none does.
        """
        paths = {name: Path(directory) / f"{self.study.stem}_{name}" for name in _FILES}
        for path in paths.values():
            if path.exists() and any(source.exists() and path.samefile(source) for source in self.sources):
                raise InputError(f"The results would replace the input {path}. Give another output folder.")
        record = self.parameters.record.fields()
        sidecar = {"LabelMap": list(self.names.values()), "Method": self.method, "FWHM": self.fwhm, **record}
        with replacing_together():
            write_image(paths["dseg.nii.gz"], self.labels, self.study)
            write_label_names(paths["dseg.tsv"], self.names)
            write_image(paths["probseg.nii.gz"], self.probabilities, self.study)
            write_atomically(paths["probseg.json"], json.dumps(sidecar, indent=2) + "\n")
            write_image(paths["entropy.nii.gz"], self.entropy, self.study)
            write_image(paths["unexplained.nii.gz"], self.unexplained, self.study)
            self.motion.save(paths["motion.tsv"], self.study)
            write_tacs(paths["tacs.tsv"], self.tacs, record)
            self.parameters.save(paths["kinpar.tsv"])
        return list(paths.values())
