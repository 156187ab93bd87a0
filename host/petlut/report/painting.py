"""Seeds as the page of `petlut seed` holds them; see `templates/js/painting.js`."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from petlut.dpet.segmentation.seeds import MAX_CLASSES
from petlut.dpet.study.labels import Labels
from petlut.formats.text.delimited import key
from petlut.report.server import Json, reading_request
from petlut.support.errors import InputError


class SeedClass(NamedTuple):
    code: int  # its byte in the page, from 1, which also gives its colour
    label: int  # its value in the file
    name: str


@dataclass(frozen=True, eq=False)
class Painting:
    """As JSON, the codes are stretches of voxels, the first axis fastest: a code, a length, a code, ..."""

    classes: list[SeedClass]
    codes: NDArray[np.uint8]  # [x, y, z]; 0 where there is no seed

    @classmethod
    def of(cls, seeds: Labels) -> "Painting":
        named = sorted((label, name) for label, name in seeds.names.items() if label)
        if len(named) > MAX_CLASSES:
            raise InputError(f"Seeds have {MAX_CLASSES} classes at most, and these have {len(named)}.")
        codes = np.zeros(seeds.data.shape, np.uint8, order="F")
        for code, (label, _) in enumerate(named, 1):
            codes[seeds.data == label] = code
        return cls([SeedClass(code, *each) for code, each in enumerate(named, 1)], codes)

    def as_json(self) -> Json:
        flat = self.codes.ravel(order="F")
        starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])
        runs = np.column_stack([flat[starts], np.diff(starts, append=flat.size)])
        return {"classes": [each._asdict() for each in self.classes], "runs": runs.ravel().tolist()}

    @classmethod
    def from_json(cls, request: Json, shape: tuple[int, ...]) -> "Painting":
        with reading_request():
            seeds = request["seeds"]
            classes = [
                SeedClass(int(c["code"]), int(c["label"]), c["name"].strip()) for c in seeds["classes"]
            ]
            codes, lengths = np.array(seeds["runs"], np.int64).reshape(-1, 2).T
            known = {each.code for each in classes if 0 < each.code <= MAX_CLASSES}
            labels = {each.label for each in classes if 0 < each.label < 2**31}
            sound = len(classes) == len(known) == len(labels) and np.isin(codes, [0, *known]).all()
            if not sound or lengths.max() > math.prod(shape) or lengths.sum() != math.prod(shape):
                raise ValueError
            painted = np.repeat(codes.astype(np.uint8), lengths).reshape(shape, order="F")
        return cls(classes, painted)

    def naming_fault(self) -> str:
        """Why these names cannot be saved, if they cannot."""
        names = [key(each.name) for each in self.classes]
        for each, name in zip(self.classes, names, strict=True):
            if not name or names.count(name) > 1:
                fault = f"more than one is called {each.name!r}" if name else "one has none"
                return f"Each class needs a name of its own, but {fault}."
        return ""

    @property
    def names(self) -> dict[int, str]:
        if fault := self.naming_fault():
            raise InputError(fault)
        return {each.label: each.name for each in self.classes}

    def labels(self) -> NDArray[np.int32]:
        values = np.zeros(MAX_CLASSES + 1, np.int32)
        for each in self.classes:
            values[each.code] = each.label
        return values[self.codes]
