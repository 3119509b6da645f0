"""Filling in the templates."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

import jinja2
from markupsafe import Markup

FOLDER = Path(__file__).parent / "templates"
SLOT = re.compile(r"<!--slot (\w+)-->.*?<!--end-->", re.DOTALL)  # no user's text looks like one, since that is escaped


def page(template: str, **values: object) -> str:
    """A whole page. Text stays text."""
    return _TEMPLATES.get_template(template).render(values)


def refill(text: str, template: str, **values: object) -> str:
    """A finished page, with its slots replaced by those of the same names in a `template`."""
    slots = {found[1]: found[0] for found in SLOT.finditer(page(template, **values))}
    return SLOT.sub(lambda found: slots.get(found[1], found[0]), text)


def json_numbers(values: Iterable[float | None]) -> list[float | None]:
    """JSON has no NaN, so whatever is not finite becomes None."""
    return [float(value) if value is not None and math.isfinite(value) else None for value in values]


def _verbatim(*names: str) -> Markup:
    """Style sheets or scripts as they are. To include them as templates would cost the time to compile them."""
    return Markup("\n".join((FOLDER / name).read_text(encoding="utf-8") for name in names))


_TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(FOLDER), autoescape=True)
_TEMPLATES.globals["verbatim"] = _verbatim
