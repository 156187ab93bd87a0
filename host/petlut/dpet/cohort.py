"""`fit_folder`: every scan of a BIDS or PETPrep folder, in one table."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from petlut.dpet.models import MODELS, Input, model_named
from petlut.dpet.options import KineticOptions, Regions, check_model
from petlut.dpet.parameters import ParameterTable, announce, check_table_name, printable
from petlut.dpet.record import Record, record_of
from petlut.dpet.regions import RegionFit, fit
from petlut.dpet.study import bids
from petlut.dpet.study.dataset import FoundScan, find_blood, find_scans, raw_folder
from petlut.formats.text.delimited import write_table
from petlut.support.errors import InputError, PetlutError
from petlut.support.files import PathLike, replacing_together
from petlut.support.progress import progress

if TYPE_CHECKING:
    from petlut.dpet.segmentation.blur import Fwhm


@dataclass(frozen=True, eq=False)
class ScanFit:
    """A scan's `result`, or the reason for its `refusal`. `source` is its file within the folder."""

    source: str
    entities: dict[str, str]
    labels: str | None = None
    result: RegionFit | None = None
    refusal: str = ""

    @property
    def verdict(self) -> str:
        if self.result is None:
            return f"refused: {self.refusal}"
        flags = self.result.parameters.fits.flags
        return f"{sum(not each for each in flags)} of {len(flags)} regions ok"


@dataclass(frozen=True, eq=False)
class FolderFit:
    model: str
    scans: Sequence[ScanFit]
    record: Record

    @property
    def tables(self) -> list[ParameterTable]:
        return [scan.result.parameters for scan in self.scans if scan.result]

    def rows(self) -> list[dict[str, object]]:
        """A row for each region of each scan, and one for each refused scan, all with the same columns."""
        entities = dict.fromkeys(
            [name for name in bids.SCAN_ENTITIES if any(name in scan.entities for scan in self.scans)]
            + sorted({name for scan in self.scans for name in scan.entities})
        )
        of_files = [name for name in ("source", "labels") if any(getattr(scan, name) for scan in self.scans)]
        rows = [
            scan.entities | {name: getattr(scan, name) for name in of_files} | row
            for scan in self.scans
            for row in (scan.result.parameters.rows() if scan.result else [{"flags": scan.verdict}])
        ]
        of_fits = max((list(table.rows()[0]) for table in self.tables), key=len, default=["name", "flags"])
        return [{name: row.get(name) for name in (*entities, *of_files, *of_fits)} for row in rows]

    def save(self, path: PathLike) -> None:
        """Write the table, and beside it a JSON sidecar with each scan's assumptions and inputs."""
        check_table_name(path)
        rows = self.rows()
        units = self.tables[0].units if self.tables else MODELS[self.model].units
        scans = [
            {"Source": scan.source}
            | (scan.result.parameters.history() if scan.result else {"Refused": scan.refusal})
            for scan in self.scans
        ]
        described = {name: {"Units": unit} for name, unit in units.items() if unit}
        with replacing_together():
            write_table(path, list(rows[0]), [row.values() for row in rows])
            bids.write_sidecar(
                path, {"ModelName": self.model, **described, **self.record.fields(), "Scans": scans}
            )

    def summary(self) -> str:
        lines = [printable(f"{bids.stem(scan.source)}: {scan.verdict}") for scan in self.scans]
        return "\n".join([*lines, f"Fitted {len(self.tables)} of {len(self.scans)} scans."])


def _shared_notes(tables: Sequence[ParameterTable]) -> Iterator[str]:
    """Each note once, with how many scans have it. One stands for all that differ only in their numbers."""
    alike = defaultdict(list)
    for note in (note for table in tables for note in table.notes):
        alike[re.sub(r"sub-\S+|[\d.]*\d", "", note)].append(note)
    for notes in alike.values():
        others = "" if len(set(notes)) == 1 else ", each with its own details"
        yield f"{notes[0]} ({len(notes)} of {len(tables)} scans{others})"


def fit_folder(
    folder: PathLike,
    *,
    model: str,
    blood: PathLike | Sequence[PathLike] | None = None,
    reference: Regions | None = None,
    labels: PathLike | None = None,
    fwhm: "Fwhm | None" = None,
    mask: PathLike | None = None,
    **options: Unpack[KineticOptions],
) -> FolderFit:
    """Fit each scan under `folder` as `fit` would. One that cannot be fitted is listed with the reason.

    Each scan's blood and labels are found by their BIDS names. `blood` and `labels` may be the folders in
    which to look for them, or files that serve for every scan.
    """
    takes_blood = model_named(model).input is Input.BLOOD
    check_model(model, blood or (folder if takes_blood else None), reference)
    given = bids.paths(blood)
    for path in (Path(folder), *given, *bids.paths(labels)):
        path.stat()
    dataset = given[0] if len(given) == 1 and given[0].is_dir() else None

    def fit_one(scan: FoundScan) -> RegionFit:
        if scan.problem:
            raise InputError(scan.problem)
        own = options.copy()
        if dataset and not own.get("sidecar"):
            raw = bids.pet_sidecars(raw_folder(scan.source, dataset) / scan.source.name)
            own["sidecar"] = [*raw, *bids.pet_sidecars(scan.source)]
        supply = (
            None if not takes_blood else given if given and not dataset else find_blood(scan.source, dataset)
        )
        return fit(
            scan.source,
            model=model,
            blood=supply,
            reference=reference,
            labels=scan.labels,
            fwhm=fwhm,
            mask=mask,
            quiet=True,
            **own,
        )

    found = find_scans(
        Path(folder), Path(labels) if labels else None, bool(labels or mask or fwhm is not None)
    )
    scans = []
    for scan in progress("Fitting scans", found, unit="scan"):
        result, refusal = None, ""
        try:
            result = fit_one(scan)
        except (PetlutError, OSError) as error:
            refusal = str(error)
        entities = bids.identity(scan.source) | (
            bids.entities(scan.source) if scan.source.name[:4] == "sub-" else {}
        )
        source = scan.source.relative_to(folder).as_posix()
        scans.append(ScanFit(source, entities, scan.labels.name if scan.labels else None, result, refusal))

    keywords = {"model": model, "blood": blood, "reference": reference, "labels": labels, "fwhm": fwhm}
    whole = FolderFit(model, scans, record_of("fit", source=folder, **keywords, mask=mask, **options))
    announce(_shared_notes(whole.tables))
    return whole
