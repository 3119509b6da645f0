"""What users wrote and stored with the first release."""

import subprocess
import sys


def test_the_released_programs_run_unchanged(shared):
    subprocess.run([sys.executable, shared / "cases" / "released" / "programs.py"], check=True)
