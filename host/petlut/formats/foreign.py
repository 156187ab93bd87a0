"""Files that users bring and petlut does not read: refused by name, rather than tried as raw floods."""

import re
from pathlib import Path

from petlut.formats.recordings.compass import bin_contents
from petlut.support.errors import InputError

_KINDS = {
    (".plut",): "a petlut table. Give a flood or a recording",
    (".png", ".jpg", ".jpeg", ".bmp", ".gif"): "a picture. Save the counts as TIFF, text or .npy",
    (".xlsx", ".xls", ".ods"): 'a workbook. Save its sheet as "CSV UTF-8"',
    (".gz", ".bz2", ".xz", ".zip", ".7z", ".tar"): "an archive. Unpack it first",
    (".root",): "a ROOT file. Save the flood or the events as text, .npy or HDF5",
}
_WAVEDUMP_NAME = re.compile(r"wave_?\d+\.(dat|txt)", re.IGNORECASE)


def _kind(path: Path) -> str | None:
    if _WAVEDUMP_NAME.fullmatch(path.name):
        return (
            "named as a CAEN WaveDump file, which holds one channel's waveforms. Integrate the four "
            "channels into charges and save those as CSV or .npy, or record with CoMPASS"
        )
    run, _, part = path.stem.rpartition("_")
    if run and part.isdecimal() and (first := path.with_stem(run)).is_file() and bin_contents(first):
        return f"the continuation of a CoMPASS run. Give {first.name}, and keep every part beside it"
    return next((kind for suffixes, kind in _KINDS.items() if path.suffix.lower() in suffixes), None)


def refuse_foreign(path: Path) -> None:
    if kind := _kind(path):
        raise InputError(f"{path} is {kind}.")
