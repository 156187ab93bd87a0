"""Numbers as people and spreadsheets spell them."""

import math
import re
from collections.abc import Iterable

MISSING = {"", "n/a", "na", "nan", "#n/a", "null"}
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d+)*\.?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
TWO_WAYS = "can be read in two ways. Use one decimal mark, and no thousands separators"
GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+") for mark in ".,"}


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that the cells prove. "1,234" and "1.234" prove none, and nor does a mixture."""
    marks = set()
    for cell in cells:
        mark = "," if cell.rfind(",") > cell.rfind(".") else "."
        if mark in cell and cell.count(mark) == 1 and is_number(cell) and not GROUPED[mark].fullmatch(cell):
            marks.add(mark)
    return marks.pop() if len(marks) == 1 else None


def parse_number(cell: str, mark: str | None) -> float:
    """NaN for a missing value. A ValueError ends the sentence that begins with the cell."""
    if cell.casefold() in MISSING:
        return math.nan
    text = re.sub(r"(?<=\d)[\xa0\u202f](?=\d{3})", "", cell.replace("\N{MINUS SIGN}", "-"))
    if not is_number(text):
        raise ValueError("is not a number")
    decimal, thousands = (",", ".") if mark == "," else (".", ",")
    whole = text.partition(decimal)[0]
    if thousands in whole and mark and GROUPED[thousands].fullmatch(whole):
        text = text.replace(thousands, "", whole.count(thousands))
    if thousands in text or text.count(decimal) > 1:
        raise ValueError(TWO_WAYS)
    value = float(text.replace(",", "."))
    if math.isinf(value):
        raise ValueError("is too large")
    return value
