"""Optional dependencies."""

import importlib.util


def require_extra(module: str, extra: str) -> None:
    """If `module` is not installed, raise a `ValueError` that names the `extra` of Stillheart which brings it."""
    if importlib.util.find_spec(module) is None:
        raise ValueError(f"this needs the package {module}: pip install 'stillheart[{extra}]'")
