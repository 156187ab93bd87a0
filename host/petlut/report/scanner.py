"""A scanner's calibration from files to folder: tables, summary.csv and the report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from petlut.calibration.model.lattice import Grid
from petlut.calibration.recipe import Recipe
from petlut.calibration.result import Calibration
from petlut.calibration.scanner.batch import Batch
from petlut.calibration.scanner.folder import TableFolder
from petlut.calibration.scanner.precedents import Precedents
from petlut.calibration.scanner.settings import Settings
from petlut.calibration.scanner.sources import Inputs, as_paths, find_sources
from petlut.calibration.scanner.summary import BlockRow
from petlut.contract.readout import Readout
from petlut.formats.options import DEFAULTS, InputOptions
from petlut.report.blocks import refresh_block_page, write_block_page, write_overview
from petlut.support.files import PathLike, replacing_together


def write_report(directory: PathLike, fresh: Sequence[BlockRow] = ()) -> list[BlockRow]:
    """Bring summary.csv and the report into step with a folder's tables, and return its rows.

    `fresh` are rows that the caller has just made; the other tables are opened only if they have changed.
    """
    folder = TableFolder.at(directory)
    with folder.updated(fresh) as rows:
        write_overview(folder, rows, fresh)
    return rows


def store_and_report(
    folder: TableFolder, block: str, table: Calibration
) -> tuple[str | None, list[BlockRow]]:
    """Change a block's table, the summary and the report, or none of them.

    Returns where the replaced table is kept, and the folder's rows.
    """
    with folder.locked(), replacing_together():
        copy = folder.store(block, table)
        write_block_page(folder, block, table)
        return copy, write_report(folder.path, [BlockRow.of(block, table)])


def calibrate_scanner(
    inputs: Inputs,
    grid: "Grid | None",
    directory: PathLike,
    *,
    method: str = Recipe.method,
    bits: int | None = None,
    readout: Readout | Mapping[str, Any] | None = None,
    downsample: int = 1,
    noise_floor: float = 0.0,
    options: InputOptions = DEFAULTS,
    photopeak_only: bool = False,
    window_kev: tuple[int, int] | None = None,
    source: str | None = None,
    like: PathLike | None = None,
    pins: PathLike | None = None,
    fresh: bool = False,
    jobs: int | None = None,
) -> list[BlockRow]:
    """Do what `petlut calibrate` does, and return a row for each block of `inputs`, in their order.

    `inputs` are floods, stacks of floods, recordings, or folders of them. `like` is a table to start from,
    or a folder of tables named as the blocks; `pins` is a CSV of known centres. Blocks that are up to date
    are left alone, and the others keep their corrections, unless `fresh`. An unusable block is a `failed`
    row, except that a file given alone raises its error and changes nothing.

    `readout` is a whole one, or some of its fields by name. What is not given of the readout, the window
    and the source is taken from `like`, or else from the block's earlier table.
    """
    folder, paths = TableFolder.at(directory), as_paths(inputs)
    recipe = Recipe(
        grid,
        method,
        bits,
        downsample=downsample,
        noise_floor=float(noise_floor),
        photopeak_only=photopeak_only,
    )
    settings = Settings(recipe, readout or {}, window_kev, source)
    precedents = Precedents(Path(like), settings.readout) if like else None
    skip = [folder.summary, *([pins] if pins else [])]
    remembered = None if fresh else folder.remembered_options()
    sources = find_sources(paths, settings.reading(options), skip, remembered, precedents)
    alone = len(sources) == 1 and sources[0].path in paths
    rows = Batch(folder, settings, refresh_block_page, fresh).run(
        sources, Path(like) if like else None, Path(pins) if pins else None, alone=alone, cores=jobs
    )
    write_report(directory, rows)
    return rows
