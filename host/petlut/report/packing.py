"""Arrays small enough to travel inside a page. `templates/js/unpack.js` reads them."""

import base64
import zlib
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

_TOP_CODE = 255


class Packed(TypedDict):
    """A byte for each element. The bytes are evenly spaced from `low` to `high` in the signed square root
    of the values, which keeps faint detail beside bright spots."""

    data: str
    low: float
    high: float


def deflated(codes: NDArray[np.uint8]) -> str:
    # Noisy pictures repeat nothing but their empty stretches, and looking only for runs is the quickest.
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    return base64.b64encode(packer.compress(codes.tobytes()) + packer.flush()).decode()


def pack(values: ArrayLike, ceiling: float = np.inf) -> Packed:
    """Finite `values` in C order; any above `ceiling` are given that value."""
    capped = np.minimum(values, ceiling, dtype=np.float32)
    roots = np.copysign(np.sqrt(np.abs(capped)), capped)
    low, high = float(roots.min()), float(roots.max())
    roots -= low
    roots *= _TOP_CODE / ((high - low) or 1)
    return Packed(data=deflated(np.rint(roots, out=roots).astype(np.uint8)), low=low, high=high)
