"""The arguments of `stillheart`. Each command is a module with a `main`, imported only when it runs."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

from stillheart.gadgets.errors import describe
from stillheart.gadgets.settings import PIPELINES

LOOPBACK = "127.0.0.1"
CLIENT_PORT, GADGET_PORT = 9002, 9003
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. A failure gives one line on standard error and a non-zero status."""
    arguments = vars(_parser().parse_args(argv))
    command = importlib.import_module(f"stillheart.cli.{arguments.pop('command').replace('-', '_')}")
    try:
        command.main(**arguments)
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        print(f"stillheart: {describe(error)}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="stillheart", description="Inline cardiac MRI motion correction.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")

    demo = command("demo", "stream simulated scans through the server and write their reports")
    _add_output(demo, "DIR", default=Path("demo-output"))

    run = command("run", "process a file offline")
    run.add_argument("chain", metavar="CHAIN", help=f"{', '.join(PIPELINES)}, or a chain's XML file")
    _add_input(run)
    _add_output(run, "DIR")

    serve = command("serve", "run the MRD server")
    serve.add_argument("--host", default=LOOPBACK, help="the address to listen on (default: %(default)s)")
    serve.add_argument(
        "--port", type=_port, help=f"for MRD clients (default: {CLIENT_PORT}, or off with --gadget-port)"
    )
    serve.add_argument("--gadget-port", type=_port, help=f"for Gadgetron's <connect> (by convention {GADGET_PORT})")

    install = command("install-chains", "write the chains for Gadgetron and compile the kernels")
    install.add_argument("folder", metavar="DIR", type=Path, help="Gadgetron's share/gadgetron/config")
    install.add_argument("--host", default=LOOPBACK, help="where Gadgetron finds the server (default: %(default)s)")
    install.add_argument("--gadget-port", type=_port, default=GADGET_PORT, help="its port (default: %(default)s)")
    install.add_argument("--force", action="store_true", help="replace chains that differ")
    return parser


def _add_input(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="INPUT", type=Path, help="an MRD file or an .npz archive")
    parser.add_argument("--series", help="the image series to take from an MRD file, such as image_1")
    parser.add_argument(
        "--set",
        dest="changes",
        metavar="KEY=VALUE",
        type=_change,
        action="append",
        default=[],
        help="change a setting",
    )


def _add_output(parser: argparse.ArgumentParser, metavar: str, default: Path | None = None) -> None:
    parser.add_argument("-o", "--output", metavar=metavar, type=Path, default=default, required=default is None)
    parser.add_argument("--force", action="store_true", help="replace an earlier result")


def _change(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key.strip(), value.strip()


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**16:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port number")
    return int(text)
