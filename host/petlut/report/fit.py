"""The report of a kinetic fit: each region's curve, its fit, its residuals and its AIC."""

from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import numpy as np

from petlut.dpet.study.bids import stem
from petlut.report.page import write_page
from petlut.support.arrays import Floats
from petlut.support.files import PathLike

if TYPE_CHECKING:
    from petlut.dpet.cohort import FolderFit
    from petlut.dpet.regions import RegionFit

# Past this many regions, the flagged ones are drawn first. All have their row in the table.
_MOST_REGIONS_DRAWN = 1000
_MEASURED, _LEFT_OUT = "var(--accent)", "#a9b2bf"
_MINUTES = "minutes from injection"

Chart = dict[str, object]


def _series(kind: str, x: Floats, y: Floats, colour: str | None = None) -> Chart:
    shown = np.isfinite(x) & np.isfinite(y)
    xs, ys = ([float(f"{value:.5g}") for value in axis[shown].tolist()] for axis in (x, y))
    return {"kind": kind, "x": xs, "y": ys, "colour": colour}


def _chart(x_label: str, y_label: str, *series: Chart) -> Chart:
    return {"series": series, "xLabel": x_label, "yLabel": y_label}


def _charts(result: "RegionFit", row: int) -> list[Chart]:
    """The curve with its fit, then the residuals. A linear model's fit is drawn on its own plot."""
    fits, frames, curve = result.parameters.fits, result.tacs.scan.frames, result.parameters.curves[row]
    minutes, used, activity = frames.mid / 60, fits.used, result.tacs.scan.units or "activity"
    points = [
        _series("points", minutes[~used], curve[~used], _LEFT_OUT),
        _series("points", minutes[used], curve[used], _MEASURED),
    ]
    if not np.isfinite(fits.wrss[row]):
        return [_chart(_MINUTES, activity, *points)] if curve.any() else []
    if fits.plot is None:
        fitted = fits.fitted[row, used]
        residuals = (curve[used] - fitted) * np.sqrt(frames.weights[used])
        return [
            _chart(_MINUTES, activity, *points, _series("line", minutes[used], fitted)),
            _chart(
                _MINUTES,
                "weighted residual",
                _series("points", minutes[used], residuals, _MEASURED),
            ),
        ]
    x, y = fits.plot.x[row], fits.plot.y[row]
    line = fits.values[fits.description.outcomes[0].name][row] * x + fits.values["intercept"][row]
    return [
        _chart(_MINUTES, activity, *points),
        _chart(
            fits.plot.x_label, fits.plot.y_label, _series("points", x, y, _MEASURED), _series("line", x, line)
        ),
        _chart(fits.plot.x_label, "residual", _series("points", x, y - line, _MEASURED)),
    ]


def _input_charts(result: "RegionFit") -> list[Chart]:
    """The blood over the whole scan, and over the first tenth, where its peak is."""
    if (blood := result.blood) is None:
        return []
    end, charts = result.tacs.scan.frames.end[-1], []
    for until in (end, end / 10):
        shown = slice(0, np.searchsorted(blood.time, until) + 1)
        whole, plasma = (
            _series("line", blood.time[shown] / 60, values[shown], colour)
            for values, colour in ((blood.whole_blood, _LEFT_OUT), (blood.plasma, _MEASURED))
        )
        charts.append(_chart(_MINUTES, result.tacs.scan.units or "activity", whole, plasma))
    return charts


def write_report(result: "RegionFit", path: PathLike) -> None:
    """One page that opens offline."""
    table = result.parameters
    by_urgency = sorted(range(len(table.names)), key=lambda row: not table.fits.flags[row])
    write_page(
        path,
        "fit.html",
        title=stem(str(table.record.settings.get("source", path))),
        table=table,
        model=table.fits.description,
        frames=result.tacs.scan.frames,
        rows=table.rows(),
        charts={row: _charts(result, row) for row in sorted(by_urgency[:_MOST_REGIONS_DRAWN])},
        blood=_input_charts(result),
        record=table.record.fields(),
    )


def write_folder_report(result: "FolderFit", path: PathLike) -> None:
    """A list of the scans at `path`, and each scan's own report in a folder beside it."""
    pages = Path(path).with_name(f"{Path(path).stem}_scans")
    links: list[str | None] = []
    for number, scan in enumerate(result.scans, 1):
        name = f"{number:03}_{stem(scan.source)}.html"
        links.append(quote(f"{pages.name}/{name}") if scan.result else None)
        if scan.result:
            write_report(scan.result, pages / name)
    title, record = Path(str(result.record.settings["source"])).resolve().name, result.record.fields()
    write_page(path, "fit_folder.html", title=title, result=result, links=links, record=record)
