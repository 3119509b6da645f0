"""A digest of the source code that a module depends on, which is the key of its compiled kernels."""

import functools
import hashlib
import re
from pathlib import Path

_PACKAGE = "stillheart"
_PACKAGE_FOLDER = Path(__file__).parents[2]  # holds the five source folders, in a checkout as in an installation

# Patterns are several times as fast as the parser. They also match inside strings, which can only add a module.
_COMMENT = re.compile(r"#.*")
_IMPORT = re.compile(r"\n *(?:from +(?P<origin>[\w.]+) +)?import +(?P<names>\([^)]*\)|.*)")


@functools.cache
def source_digest(file: Path) -> str:
    """A digest of a module's text and of every Stillheart module that it imports, directly or through others.

    Only content counts, and no file's time or place. Each file is read once in a process, so a later edit is not
    taken for the code that is already running.
    """
    files, waiting = {file}, [file]
    while waiting:
        new = _imported_files(waiting.pop()) - files
        files |= new
        waiting += new
    texts = [_text(path) for path in sorted(files)]
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()


@functools.cache
def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8")


@functools.cache
def _imported_files(file: Path) -> set[Path]:
    """The files of the Stillheart modules that `file` imports itself."""
    candidates = []
    for name in _imported_names(_text(file)):
        parts = name.lstrip(".").split(".")
        if n_dots := len(name) - len(name.lstrip(".")):
            path = file.parents[n_dots - 1].joinpath(*parts)
        elif parts[0] == _PACKAGE:
            path = _PACKAGE_FOLDER.joinpath(*parts[1:])
        else:
            continue
        candidates += [path / "__init__.py", path.with_suffix(".py")]
    return {path for path in candidates if path.is_file()}


def _imported_names(text: str) -> list[str]:
    """Each name that may be an imported module. `from a import b` gives `a`, and `a.b` in case that is one too."""
    code = "\n" + _COMMENT.sub("", text).replace("\\\n", " ")
    names = []
    for statement in _IMPORT.finditer(code):
        origin, entries = statement["origin"], statement["names"].strip("()").split(",")
        listed = [entry.split()[0] for entry in entries if entry.strip()]  # without "as ..."
        if origin is None:
            names += listed
        else:
            prefix = origin if origin.endswith(".") else f"{origin}."
            names += [origin, *(prefix + name for name in listed)]
    return names
