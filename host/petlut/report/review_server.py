"""The page of `petlut review`, and the answers to what `templates/js/review.js` asks."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np

from petlut.calibration.quality.changes import Changes
from petlut.calibration.result import Calibration, Corrections
from petlut.calibration.scanner.folder import TableFolder, stamp
from petlut.calibration.scanner.summary import BlockRow
from petlut.report.drafts import Draft, Drafts, edits_from_json
from petlut.report.drawing import draw
from petlut.report.page import render
from petlut.report.review import Review, TableChangedError
from petlut.report.server import Action, Conflict, Json, PageServer, reading_request
from petlut.support.errors import InputError
from petlut.support.files import PathLike

_MOST_REQUEST_BYTES = 1 << 20  # pins on all of 8,192 crystals, before and after an edit, take less


@contextmanager
def _meeting_changes() -> Iterator[None]:
    try:
        yield
    except TableChangedError as error:
        raise Conflict(str(error)) from None


class ReviewServer(PageServer):
    def __init__(self, directory: PathLike, port: int = 0) -> None:
        self.review = Review(directory)
        self._folder, self._drafts = TableFolder.at(directory), Drafts(Path(directory))
        self._listed = stamp(self._folder.summary)
        actions: dict[str, Action] = {
            "open": self._open,
            "fit": self._fit,
            "accept": partial(self._save, accepted=True),
            "doubt": partial(self._save, accepted=False),
        }
        super().__init__(self._page, actions, _MOST_REQUEST_BYTES, port)

    def _failed(self) -> dict[str, BlockRow]:
        """As of now, since a rerun may have added, mended or failed blocks."""
        if self._listed != stamp(self._folder.summary):
            self.review = Review(self._folder.path)
            self._listed = stamp(self._folder.summary)
        return {row.block: row for row in self.review.failed}

    def _page(self, nonce: str) -> str:
        rows = [*self._failed().values(), *self.review.blocks]
        return render("review.html", rows=rows, drafts=self._drafts.blocks(), nonce=nonce)

    def _open(self, request: Json) -> Json:
        """The block as it is on disk, under the page's unsaved edits or else under any that were kept."""
        with reading_request():
            block, given = str(request["block"]), request.get("draft")
        if row := self._failed().get(block):
            return {"status": row.status, "verdict": render("review_failed.html", row=row)}
        version = self.review.version(block)
        saved = result = self.review.fit(block, None, version)
        notice = ""
        if draft := Draft.from_json(given) if given else self._drafts.get(block):
            try:
                result = self.review.fit(block, draft.over(saved), version)
                notice = self._keep(block, saved, saved, result)
            except InputError as error:
                notice = f"The unsaved edits do not fit this table. {error}"
        return _answer(block, version, saved, saved, result) | {"notice": notice}

    @_meeting_changes()
    def _fit(self, request: Json) -> Json:
        block, edits, version = _edits(request)
        with reading_request():
            earlier = edits_from_json(request["before"])
        saved, before, result = (self.review.fit(block, each, version) for each in (None, earlier, edits))
        notice = self._keep(block, saved, before, result)
        return _answer(block, version, saved, before, result) | {"notice": notice}

    @_meeting_changes()
    def _save(self, request: Json, *, accepted: bool) -> Json:
        block, edits, version = _edits(request)
        with self._folder.locked():
            if block in self._failed():  # its table is unchanged, but saving that would hide the failure
                raise Conflict(f"A rerun of {block} has failed.")
            result = self.review.save(block, edits, version, accepted=accepted)
            self._listed = stamp(self._folder.summary)
        logging.getLogger(__name__).info("%s: saved, %s.", block, result.provenance.decision)
        with suppress(OSError):  # the table is saved, whatever becomes of its draft
            self._drafts.settle(block, result)
        return _answer(block, self.review.version(block), result, result, result)

    def _keep(self, block: str, saved: Calibration, before: Calibration, result: Calibration) -> str:
        """Keep the edits on disk, or say why they are not."""
        try:
            self._drafts.add(block, saved, before.corrections, result.corrections)
        except OSError as error:
            return f"These edits are only in this tab, because the folder refused a copy: {error.strerror}."
        return ""


def _edits(request: Json) -> tuple[str, Corrections, str]:
    with reading_request():
        return str(request["block"]), edits_from_json(request["edits"]), str(request["version"])


def _hint(saved: Calibration) -> str:
    if not saved.imported:
        return (
            "Drag a centre onto its peak, and the others follow. The wheel zooms, and a drag elsewhere pans."
        )
    if saved.imported.has_flood:
        return "Accept keeps this imported table's cells. Any pin or mark replaces them all with petlut's."
    return "This table was imported without a flood. To edit it, import it again with --flood."


def _answer(
    block: str, version: str, saved: Calibration, before: Calibration, result: Calibration
) -> dict[str, object]:
    """`result`, and how it differs from the fit that was on show `before` and from the `saved` table."""
    row, drawing, draft = BlockRow.of(block, result), draw(result), Draft.on(saved, result.corrections)
    changes = Changes.between(before, result)
    for crystal in np.flatnonzero(changes.renumbered | changes.died | changes.revived):
        drawing.data["marks"][crystal]["kinds"] += " changed"
    trails = [[k, *before.centres[k].round(2).tolist()] for k in np.flatnonzero(changes.renumbered).tolist()]
    since = Changes.between(saved, result) if draft.unsaved else None
    redrawn = bool(saved.imported and not result.imported)
    return {
        "version": version,
        "status": saved.status,
        "draft": draft.as_json(),
        "change": {"words": str(changes), "grave": changes.any_crystal or redrawn},
        "hint": _hint(saved),
        "fittable": bool(row.counts),
        "verdict": render("review_verdict.html", row=row, since=since, redrawn=redrawn),
        "figures": render("review_figures.html", row=row, result=result, drawing=drawing),
        "drawing": {**drawing.data, "trails": trails},
    }
