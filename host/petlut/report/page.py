"""HTML pages that open offline: one escaping Jinja environment, and scripts carried inside the page."""

import io
import math
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING

import jinja2
from markupsafe import Markup

from petlut.support.files import PathLike, write_atomically

if TYPE_CHECKING:
    from PIL.Image import Image

_MISSING = "\N{EN DASH}"


def number(value: float | None, spec: str = ".3g") -> str:
    """`value` formatted by `spec`, or a dash where there is none."""
    return _MISSING if value is None or not math.isfinite(value) else format(value, spec)


@cache
def _scripts(*names: str) -> Markup:
    """Files of `templates/js/`, joined as the text of one module, so that a page needs no other file."""
    folder = resources.files("petlut.report") / "templates" / "js"
    return Markup("\n".join((folder / f"{name}.js").read_text("utf-8") for name in names))


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("petlut.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters["number"] = number
_templates.globals["js"] = _scripts
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}


def render(template: str, /, **values: object) -> str:
    """Fill a file of `templates/`. Every value is escaped, and a missing one is an error."""
    return _templates.get_template(template).render(values)


def write_page(path: PathLike, template: str, /, **values: object) -> None:
    write_atomically(path, render(template, **values))


def png(image: "Image", **options: object) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", **options)
    return buffer.getvalue()
