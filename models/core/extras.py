"""Optional dependencies."""

import importlib.util


def require_extra(module: str, extra: str) -> None:
    """Say how to install a module that is missing."""
    if importlib.util.find_spec(module) is None:
        raise ValueError(f"this needs the package {module}: pip install 'stillheart[{extra}]'")
