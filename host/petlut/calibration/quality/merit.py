"""The figures of merit of each crystal."""

import numpy as np
from numpy.typing import NDArray

from petlut.calibration.numbering.search import Candidate
from petlut.calibration.numbering.starts import Survey
from petlut.calibration.quality.evidence import peak_to_valley
from petlut.calibration.result import Crystals

_FWHM = 2 * np.sqrt(2 * np.log(2))


def measure(
    flood: NDArray[np.float32], table: NDArray[np.uint16], survey: Survey, best: Candidate
) -> Crystals:
    """`table` has the flood's resolution."""
    xx, xy, yy = best.fit.mixture.gaussians[:, 0, 3:].T
    return Crystals(
        counts=np.bincount(table.ravel(), flood.ravel(), len(xx)).astype(float),
        width=_FWHM * (xx * yy - xy * xy) ** 0.25,
        peak_to_valley=peak_to_valley(best.sheet, survey.detail),
        error=best.fit.mixture.errors(table),
        dead=best.fit.dead,
        merged=best.verdict.merged,
        doubtful=best.verdict.doubtful,
    )
