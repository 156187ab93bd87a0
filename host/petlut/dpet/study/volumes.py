"""The regions' volumes, by which a table's curves are combined."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from petlut.dpet.study import bids
from petlut.dpet.study.columns import Columns
from petlut.dpet.study.tacs import Tacs
from petlut.formats.text.delimited import key
from petlut.support.errors import InputError
from petlut.support.files import PathLike

EQUAL = "equal"
_COLUMNS = {
    "name": ("region", "roi", "structname", "label"),
    "volume": ("volume_mm3", "volume_ml", "volume_cm3", "volume_cc", "vol", "voxels", "nvoxels"),
}


def table_beside(tacs: PathLike) -> Path | None:
    """PETPrep's `_morph.tsv` of the same subject and segmentation, in the nearest place that has one."""
    own, folder = bids.entities(tacs), Path(tacs).absolute().parent
    if "seg" not in own or "sub" not in own:
        return None
    for place in (folder, *(up / "anat" for up in folder.parents[:2])):
        found = [
            file
            for file in place.glob("sub-*_morph.tsv")
            if all(bids.entities(file).get(name) == own[name] for name in ("sub", "seg"))
            and not bids.conflict(bids.identity(file), own)
        ]
        if len(found) == 1:
            return found[0]
    return None


def with_volumes(tacs: Tacs, table: PathLike) -> Tacs:
    """Take the volumes from a table of `name` and `volume`, in any one unit, or as all `EQUAL`."""
    if str(table) == EQUAL:
        return replace(tacs, volumes=np.where(np.isnan(tacs.curves).all(axis=1), 0.0, 1.0))
    columns = Columns.read(table, _COLUMNS, bids.Sidecar())
    if "name" not in columns or "volume" not in columns:
        raise columns.lacking("the columns name and volume")
    sizes: dict[str, float] = {}
    rows = zip(columns.table.text(columns.written["name"]), columns.numbers("volume"), strict=True)
    for name, size in rows:
        if key(name) in sizes or size < 0:
            raise InputError(f"{table} must give {name!r} one volume, of zero or more.")
        sizes[key(name)] = size
    return replace(tacs, volumes=np.array([sizes.get(key(name), np.nan) for name in tacs.names]))
