"""The meta attribute `IceMiniHead`: a Siemens scanner's own record of an image, as XProtocol text in base64.

The scanner files a returned image by this record. An entry looks like `<ParamLong."NumberInSeries">{ 3 }`.
"""

import base64
import re
from collections.abc import Collection, Mapping

from stillheart.gadgets.mrd.records import Meta

KEY = "IceMiniHead"
Value = str | int | float | list[str]

_PLAIN = r'(?:"[^"]*"|[^{}"])'  # a quoted text, which may hold braces, or any other character but a brace
_ENTRY = re.compile(rf'<Param(?:String|Long|Double|Array)\."(\w+)">\s*\{{((?:{_PLAIN}|\{{{_PLAIN}*\}})*)\}}')
_TEXT = re.compile(r'(?:"[^"]*")+')  # a quotation mark within it is doubled
_PROPERTY = re.compile(r"<\w+>\s*\S+")  # such as <Precision> 6, ahead of a number
_DICOM_MAP = re.compile(r'<ParamMap\."DICOM">\s*\{')


class MiniHead:
    """The record in an image's meta. One that is absent or cannot be decoded is empty."""

    def __init__(self, meta: Meta) -> None:
        try:
            self._text = base64.b64decode(meta.get(KEY, "")).decode(errors="surrogateescape")
        except (TypeError, ValueError):
            self._text = ""

    def __bool__(self) -> bool:
        return "<Param" in self._text

    def texts(self, name: str) -> list[str]:
        """The values of the first entry of this name. The list is empty if there is none, or it has no value."""
        start = self._text.find(f'."{name}">')
        entry = _ENTRY.match(self._text, self._text.rfind("<", 0, start)) if start > 0 else None
        if entry is None:
            return []
        quoted = [text[1:-1].replace('""', '"') for text in _TEXT.findall(entry[2])]
        return [text for text in quoted or _PROPERTY.sub("", entry[2]).split() if text]

    def text(self, name: str) -> str:
        """The first of its `texts`, or an empty string."""
        return next(iter(self.texts(name)), "")

    def edited(self, values: Mapping[str, Value], removed: Collection[str] = (), *, add: bool = False) -> str:
        """The attribute with new `values` and without the entries `removed`. All else stays byte for byte.

        A value for which there is no entry is left out, unless `add` puts it in the record's DICOM section.
        """
        missing = dict(values)

        def replacement(entry: re.Match[str]) -> str:
            name = entry[1]
            missing.pop(name, None)
            if name in values:
                return _entry(name, values[name])
            return "" if name in removed else entry[0]

        text = _ENTRY.sub(replacement, self._text)
        if add:
            section = _DICOM_MAP.search(text)
            at = section.end() if section else len(text.rstrip("\0"))
            text = text[:at] + "".join(f"\n{_entry(name, value)}" for name, value in missing.items()) + text[at:]
        return base64.b64encode(text.encode(errors="surrogateescape")).decode()


def _entry(name: str, value: Value) -> str:
    if isinstance(value, list):
        items = "".join(f"\n{{ {_quoted(each)} }}" for each in value)
        return f'<ParamArray."{name}">\n{{\n<Default> <ParamString."">{{ }}{items}\n}}'
    if isinstance(value, str):
        return f'<ParamString."{name}">{{ {_quoted(value)} }}'
    return f'<Param{"Long" if isinstance(value, int) else "Double"}."{name}">{{ {value} }}'


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'
