"""The progress bar of the long commands."""

from rich.console import Console
from rich.progress import Progress


def progress_bar() -> Progress:
    """A bar on standard error, if that is a terminal."""
    console = Console(stderr=True)
    return Progress(console=console, transient=True, refresh_per_second=4, disable=not console.is_terminal)
