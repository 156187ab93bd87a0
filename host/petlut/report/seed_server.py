"""The page of `petlut seed`, and the answers to what `templates/js/seed.js` asks."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from petlut.dpet.models import MODELS, Input, model_named
from petlut.dpet.options import ScanOptions
from petlut.dpet.segmentation.proposal import propose_seeds
from petlut.dpet.segmentation.run import segment
from petlut.dpet.segmentation.seeds import MAX_CLASSES, check_seeds_path, load_seeds, save_seeds
from petlut.dpet.study import bids
from petlut.dpet.study.dynamic_image import load_study
from petlut.dpet.study.images import affine_in_mm, nifti_header, open_image
from petlut.dpet.study.labels import Labels, load_labels
from petlut.report.dpet import columns_of, overlays, regions_of, telling_voxel, write_report
from petlut.report.page import render
from petlut.report.painting import Painting
from petlut.report.seed_drafts import SeedDraft
from petlut.report.server import Action, Conflict, Json, PageServer, reading_request
from petlut.report.volume import class_colour, volume_data
from petlut.support.errors import InputError
from petlut.support.files import EARLIER, PathLike, replacing_together

_MOST_REQUEST_BYTES = 64 << 20  # four million stretches of seeds
_SAME_PLACE_MM = 0.01
_UNSEEN = "unseen"  # the version of saved seeds that the page did not start from
_LOADED_WITH = {"mask", *ScanOptions.__optional_keys__}


def _same_file(one: PathLike, other: PathLike) -> bool:
    return Path(other).exists() and Path(one).resolve() == Path(other).resolve()


class SeedServer(PageServer):
    """Seeds for the image `pet`, which are saved as `output`.

    The page starts from the seeds in `start`, or else in `output`, or else proposes some. `settings` are
    keywords of `segment`; the page can change the model, its input and the FWHM.
    """

    def __init__(
        self,
        pet: PathLike,
        output: PathLike,
        *,
        start: PathLike | None = None,
        results: PathLike | None = None,
        settings: Mapping[str, Any] | None = None,
        port: int = 0,
    ) -> None:
        check_seeds_path(output)
        self._pet, self._output = Path(pet), Path(output)
        self._start = None if start and _same_file(start, output) else start
        self._draft = SeedDraft(pet, self._output, self._start)
        self._names_file = bids.beside(output, ".tsv")
        self._results = Path(results or self._output.with_name(f"{bids.stem(output)}-results"))
        self._settings = {name: value for name, value in (settings or {}).items() if value is not None}
        self._first_names = self._settings.pop("names", None)
        loading = {name: value for name, value in self._settings.items() if name in _LOADED_WITH}
        self._study = load_study(pet, **loading)
        self._check_outputs()
        self._first_seeds()
        self._volume = volume_data(self._study)
        given = self._settings.get("blood")
        beside = [[path] for path in sorted(self._pet.parent.glob("*[bB]lood*.[tc]sv"))]
        self._bloods: list[Sequence[PathLike]] = [given] if given else list(beside)
        actions: dict[str, Action] = {
            "propose": self._propose,
            "segment": self._segment,
            "keep": self._keep,
            "save": self._save,
            "results": self._save_results,
        }
        super().__init__(self._page, actions, _MOST_REQUEST_BYTES, port)

    def _check_outputs(self) -> None:
        """Saving may replace only seeds that the page can show whole."""
        if self._results.exists() and not self._results.is_dir():
            raise InputError(f"{self._results} is a file. Give --results a folder.")
        names_are_input = self._start and _same_file(self._start, self._names_file)
        if names_are_input or (self._names_file.exists() and not self._output.exists()):
            raise InputError(f"The seeds' names would replace {self._names_file}. Give -o another name.")
        if not self._output.exists():
            return
        image = open_image(self._output)
        aligned = np.allclose(affine_in_mm(nifti_header(image)), self._study.affine, atol=_SAME_PLACE_MM)
        if not aligned or (*image.shape, 1, 1)[:4] != (*self._study.shape, 1):
            raise InputError(
                f"{self._output} exists, and is not a label image on the grid of {self._pet}. "
                "Give -o another name. To start from labels on another grid, give them as --seeds."
            )

    def _first_seeds(self) -> Labels | None:
        if self._start:
            return load_seeds(self._start, self._study, self._first_names).source
        if not self._output.exists():
            return None
        return load_labels(self._output, self._study, names=self._first_names, sparse=True)

    def _version(self) -> str:
        files = [path.stat() for path in (self._output, self._names_file) if path.exists()]
        return str([(each.st_size, each.st_mtime_ns) for each in files])

    def _shown(self, seeds: Labels) -> Json:
        return {
            "seeds": Painting.of(seeds).as_json(),
            "cursor": telling_voxel(seeds.data, list(seeds.names)[1:]),
        }

    def _page(self, nonce: str) -> str:
        version, seeds = self._version(), self._first_seeds()
        if self._start and self._output.exists():
            version = _UNSEEN
        mark, kept = self._draft.mark, self._draft.get(self._study.shape)
        blank = Labels(np.zeros(self._study.shape, np.int32), {})
        data = {
            **self._shown(seeds or blank),
            "volume": self._volume,
            "colours": [None, *map(class_colour, range(MAX_CLASSES))],
            "version": kept.version if kept else version,
            "draft": kept and kept.painting.as_json(),
            "mark": mark,
            "saved": not self._start,
            "reference": self._settings.get("reference", []),
        }
        return render(
            "seed.html",
            data=data,
            study=self._study,
            output=self._output,
            results=self._results,
            models=MODELS.values(),
            bloods=[", ".join(Path(path).name for path in paths) for paths in self._bloods],
            settings=self._settings,
            nonce=nonce,
        )

    def _fwhm(self, request: Json) -> list[float] | None:
        try:
            return [float(width) for width in request["fwhm"]] or None
        except (KeyError, TypeError, ValueError):
            raise InputError("Give the FWHM in mm, as 6.5, or as 6,6,7 for the three axes.") from None

    def _propose(self, request: Json) -> Json:
        with reading_request():
            classes = int(request["classes"])
        if not 2 <= classes <= MAX_CLASSES:
            raise InputError(f"Ask for 2 to {MAX_CLASSES} classes, the background among them.")
        return self._shown(propose_seeds(self._study, classes, self._fwhm(request)))

    def _chosen(self, request: Json) -> dict[str, Any]:
        """The command's settings, under those of the page."""
        with reading_request():
            model = model_named(request["model"])
            blood, reference = None, None
            if model.input is Input.REFERENCE:
                reference = [int(label) for label in request["reference"]] or self._settings.get("reference")
            elif self._bloods:
                blood = self._bloods[int(request["blood"])]
        chosen = {"model": model.name, "fwhm": self._fwhm(request), "blood": blood, "reference": reference}
        return self._settings | chosen

    def _segment(self, request: Json) -> Json:
        painting = Painting.from_json(request, self._study.shape)
        settings = {name: value for name, value in self._chosen(request).items() if name not in _LOADED_WITH}
        result = segment(self._study, painting.labels(), names=painting.names, **settings)
        regions = regions_of(result, {each.label: class_colour(each.code - 1) for each in painting.classes})
        table = render("seed_result.html", result=result, regions=regions, columns=columns_of(result))
        return {"overlays": overlays(result, regions), "table": table}

    def _check_version(self, request: Json) -> None:
        if request.get("version") == self._version() or request.get("replace") is True:
            return
        if request.get("version") == _UNSEEN:
            raise Conflict(f"{self._output} holds other seeds, which this page has not shown.")
        raise Conflict(f"{self._output} has changed on disk since this page read it.")

    def _keep(self, request: Json) -> Json:
        """Keep unsaved seeds; a request without any drops those that were kept."""
        with reading_request():
            unsaved, version = request["seeds"], str(request["version"])
        if not unsaved:
            self._drop_draft(request)
            return {"fault": ""}
        if not self._draft.is_free_for(request.get("mark")):
            raise Conflict("Another tab has left other unsaved seeds. Save these, or reload to see those.")
        painting = Painting.from_json(request, self._study.shape)
        self._draft.keep(painting, version)
        return {"fault": painting.naming_fault(), "mark": self._draft.mark}

    def _drop_draft(self, request: Json) -> None:
        if self._draft.is_free_for(request.get("mark")):
            self._draft.drop()

    def _save(self, request: Json) -> Json:
        painting = Painting.from_json(request, self._study.shape)
        self._check_version(request)
        self._check_outputs()
        save_seeds(self._output, painting.labels(), painting.names, self._study)
        self._start = self._first_names = None
        with suppress(OSError):  # the seeds are saved, whatever becomes of their draft
            self._drop_draft(request)
        logging.getLogger(__name__).info("Saved %s.", self._output)
        return {"version": self._version()}

    def _save_results(self, request: Json) -> Json:
        """From the files, as `petlut segment` would, so that the results name what they were made from."""
        self._check_version(request)
        result = segment(self._pet, self._output, **self._chosen(request))
        with replacing_together(keep=True):
            result.save(self._results)
            write_report(result, self._results / "report.html")
        logging.getLogger(__name__).info("Saved the results in %s.", self._results)
        earlier = self._results / EARLIER
        return {"earlier": earlier.is_dir() and str(earlier)}
