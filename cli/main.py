"""The entry point of `stillheart`. Each command is a module with a `main`, imported only when it runs."""

import gc
import importlib
import logging
import signal
import sys
from collections.abc import Callable, Sequence
from types import ModuleType

from stillheart.cli.arguments import build_parser
from stillheart.gadgets.hosts.startup import import_for_good
from stillheart.gadgets.mrd.errors import describe

INTERRUPTED = 130


def start() -> int:
    """The program's entry point. SIGTERM unwinds it as Ctrl-C does, so that nothing is left half written."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.captureWarnings(True)  # libraries' warnings may quote a header, and are not for users
    status = main(import_module=import_for_good)
    gc.freeze()  # the process is about to end, and need not search its objects for cycles first
    return status


def main(
    argv: Sequence[str] | None = None, import_module: Callable[[str], ModuleType] = importlib.import_module
) -> int:
    """Run one command. A failure gives one line on standard error and a non-zero status."""
    arguments = vars(build_parser().parse_args(argv))
    command = arguments.pop("command").replace("-", "_")
    try:
        import_module(f"stillheart.cli.commands.{command}").main(**arguments)
    except KeyboardInterrupt:
        print("stillheart: interrupted", file=sys.stderr)
        return INTERRUPTED
    except Exception as error:
        print(f"stillheart: {describe(error)}", file=sys.stderr)
        return 1
    return 0
