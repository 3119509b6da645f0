"""Run the named benchmarks, or all of them."""

import argparse
import compileall
import importlib
from pathlib import Path

from benchmarks.common import SHARED

NAMES = (
    "real",
    "precision",
    "faults",
    "speed",
    "server",
    "interfaces",
    "endurance",
    "memory",
    "raw",
    "files",
    "exam",
    "tracking",
    "navigator_latency",
    "steering",
    "t1",
    "t1_trust",
    "relaxation",
    "perfusion",
    "flow_trust",
    "average",
    "pairs",
    "segmentation",
    "network",
    "ablation",
    "accuracy",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
names = parser.parse_args().names or NAMES
if unknown := set(names) - set(NAMES):
    parser.error(f"no such benchmark: {', '.join(unknown)}")
if not SHARED.is_dir():
    parser.error(f"the reference data must be in {SHARED}")
for folder in ("chains", "cli", "gadgets", "models", "simulator"):  # whole processes are timed as pip installs them
    compileall.compile_dir(Path(__file__).parents[1] / folder, quiet=1)
for name in names:
    importlib.import_module(f"benchmarks.{name}").main()
