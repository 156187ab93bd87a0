"""What a calibration knows of a table that was made elsewhere."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from numpy.typing import NDArray

from petlut.formats.layout import TableLayout
from petlut.support.arrays import Mask


@dataclass(frozen=True, eq=False)
class Imported:
    """Marks a calibration whose table is a lab's or a board's, and so is never redrawn from the model.

    The table itself names a crystal in every bin, so that it can always be used as an index. Where the lab
    named none, it has the nearest one, and `no_crystal` is set.
    """

    layout: TableLayout = field(default_factory=TableLayout)  # of the file that it came from
    no_crystal: Mask | None = None  # of the table's shape; None if every bin has a crystal
    has_flood: bool = False  # if not, the flood is all zeros, and the model only describes the cells

    def stored(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Its keys of a table file's header, and its arrays."""
        header = {"imported": {"layout": asdict(self.layout), "has_flood": self.has_flood}}
        return header, {} if self.no_crystal is None else {"no_crystal": self.no_crystal}

    @classmethod
    def restored(
        cls, header: Mapping[str, Any], no_crystal: Mask | None, shape: tuple[int, ...]
    ) -> "Imported | None":
        """From a table file's header, its array `no_crystal` and its table's shape; None if not imported."""
        if not (keys := header.get("imported")):
            return None
        if no_crystal is not None and (no_crystal.shape != shape or no_crystal.dtype != bool):
            raise ValueError("the bins without a crystal do not match the table")
        return cls(TableLayout(**keys["layout"]), no_crystal, keys["has_flood"])
