"""A scanner's calibration from files to folder: tables, summary.csv and the report."""

from collections.abc import Sequence
from pathlib import Path

from petlut.calibration.numbering.cleaning import checked_grid
from petlut.calibration.recipe import Recipe
from petlut.calibration.scanner.batch import Batch
from petlut.calibration.scanner.folder import BlockRow, TableFolder
from petlut.calibration.scanner.sources import Inputs, as_paths, find_sources
from petlut.contract.readout import Readout
from petlut.formats.options import DEFAULTS, InputOptions
from petlut.report.blocks import refresh_block_page, write_overview
from petlut.support.files import PathLike


def write_report(directory: PathLike, fresh: Sequence[BlockRow] = ()) -> list[BlockRow]:
    """Bring summary.csv and the report into step with a folder's tables, and return its rows.

    `fresh` are rows that the caller has just made; the other tables are opened only if they have changed.
    """
    folder = TableFolder.at(directory)
    with folder.updated(fresh) as rows:
        write_overview(folder, rows, fresh)
    return rows


def calibrate_scanner(
    inputs: Inputs,
    grid: tuple[int, int],
    directory: PathLike,
    *,
    method: str = Recipe.method,
    bits: int | None = None,
    readout: Readout | None = None,
    downsample: int = 1,
    noise_floor: float = 0.0,
    options: InputOptions = DEFAULTS,
    photopeak_only: bool = False,
    window_kev: tuple[int, int] = Recipe.window_kev,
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
    """
    folder, paths = TableFolder.at(directory), as_paths(inputs)
    recipe = Recipe(
        checked_grid(grid),
        method,
        bits,
        readout or Readout(),
        downsample,
        float(noise_floor),
        options,
        photopeak_only,
        window_kev,
    )
    sources = find_sources(paths, recipe.options, skip=[folder.summary, *([pins] if pins else [])])
    alone = len(sources) == 1 and sources[0].path in paths
    rows = Batch(folder, recipe, refresh_block_page, fresh).run(
        sources, Path(like) if like else None, Path(pins) if pins else None, alone=alone, cores=jobs
    )
    write_report(directory, rows)
    return rows
