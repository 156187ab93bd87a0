"""Files that users bring and petlut does not read: refused by name, rather than tried as floods or text."""

import re
from pathlib import Path

from petlut.formats.recordings import compass
from petlut.support.errors import InputError

NOT_READ = "not a kind of file that petlut reads"

_START_BYTES = 1 << 18  # enough for a few waveforms
_SAVE = "Save the flood or the events as text, .npy or HDF5"
_CONVERT = "Convert a dynamic image to NIfTI for `segment` and `fit`; `calibrate` takes floods and events"
_PICTURE = "a picture", "Save the counts as TIFF, 16-bit PNG, text or .npy"
_ARCHIVE = "an archive", "Unpack it first"
_WORKBOOK = "a workbook", 'Save its sheet as "CSV UTF-8"'

_BY_SUFFIX = {
    (".jpg", ".jpeg", ".bmp", ".gif", ".svg", ".eps", ".webp"): _PICTURE,
    (".xlsx", ".xlsm", ".xls", ".ods"): _WORKBOOK,
    (".gz", ".bz2", ".xz", ".zst", ".zip", ".7z", ".rar", ".tar", ".tgz"): _ARCHIVE,
    (".ldat", ".lidx", ".rawf", ".idxf"): ("PETsys's binary list data", "Have it converted to ROOT or text"),
    (".nii", ".mgz", ".dcm", ".v", ".hv"): ("an image", _CONVERT),
    (".ptd", ".blf", ".lm", ".cdf"): ("a scanner's list-mode data", _SAVE),
    (".pkl", ".pickle"): ("a Python pickle", _SAVE),
    (".doc", ".docx", ".ppt", ".pptx", ".odt", ".html", ".json", ".xml"): ("a document", _SAVE),
}
_BY_SIGNATURE = {
    rb"%PDF-": ("a PDF document", _SAVE),
    rb"MATRIX[67]": ("an ECAT file", _CONVERT),
    rb".{128}DICM": ("a DICOM file", _CONVERT),
    rb".{344}n[+i]1\0": ("a NIfTI image", _CONVERT),
    rb"(?i:!INTERFILE)": ("an Interfile header", "Give the data file that it names, with the --raw options"),
    rb"\xff\xd8\xff[\xdb\xe0-\xef]|GIF8[79]a": _PICTURE,
    rb"PK\x03\x04|\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd": _ARCHIVE,
    rb"\xd0\xcf\x11\xe0": _WORKBOOK,
    rb"SQLite format 3": ("a database", _SAVE),
    rb"TDSm": ("a LabVIEW TDMS file", _SAVE),
    rb"\x7fELF": ("a program", _SAVE),
}
_MISNAMED = {
    rb"\x93NUMPY": ".npy",
    rb"MATLAB \d": ".mat",
    rb"\x89HDF\r\n": ".h5",
    rb"\x89PNG\r\n": ".png",
    rb"root\0": ".root",
    rb"PAR1\x15": ".parquet",
    rb"II\*\0|MM\0\*": ".tif",
}
_WAVEDUMP_NAME = re.compile(r"wave_?\d+\.(dat|txt)", re.IGNORECASE)


def _unread(path: Path, start: bytes) -> tuple[str, str] | None:
    """What the file is, and what to do."""
    name = path.name.lower()
    for suffixes, kind in _BY_SUFFIX.items():
        if name.endswith(suffixes):
            return ("an image", _CONVERT) if name.endswith(".nii.gz") else kind
    for signature, kind in _BY_SIGNATURE.items():
        if re.match(signature, start, re.DOTALL):
            return kind
    if _WAVEDUMP_NAME.fullmatch(name):
        return "named as a CAEN WaveDump file of one channel's waveforms", (
            "Integrate the channels into charges and save those as CSV or .npy, or record with CoMPASS"
        )
    if compass.is_version_1(start):
        return "a CoMPASS 1 list, without CoMPASS 2's header", "Have CoMPASS save the run as CSV"
    return None


def refuse_foreign(path: Path) -> None:
    if path.suffix.lower() == ".plut":
        raise InputError(f"{path} is a petlut table. Give a flood or a recording.")
    run, _, part = path.stem.rpartition("_")
    if run and part.isdecimal() and (first := path.with_stem(run)).is_file() and compass.bin_contents(first):
        raise InputError(
            f"{path} is the continuation of a CoMPASS run. Give {first.name}, and keep every part beside it."
        )
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    if kind := _unread(path, start):
        raise InputError(f"{path} is {kind[0]}, which is {NOT_READ}. {kind[1]}.")
    for signature, suffix in _MISNAMED.items():
        if re.match(signature, start):
            raise InputError(f"{path} is a {suffix} file under another name. Rename it to end in {suffix}.")
