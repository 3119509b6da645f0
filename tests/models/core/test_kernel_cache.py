"""The cache of compiled kernels, on a small copy of the package that the tests may edit."""

import os
import re
import runpy
import shutil
import subprocess
import sys

import pytest

from stillheart.models.core import compute, sources

KERNEL = "from stillheart.models.core.compute import kernel\n"
MODULES = {
    "constants": "GAIN = 2\n",
    "derived": "from stillheart.models.constants import GAIN\nTWICE = 2 * GAIN\n",
    "by_constant": KERNEL + "from stillheart.models.derived import TWICE\n@kernel\ndef value():\n    return TWICE\n",
    "inner": KERNEL + "@kernel\ndef value():\n    return 10\n",
    "by_kernel": KERNEL + "from stillheart.models import inner\n@kernel\ndef value():\n    return inner.value() + 1\n",
    "apart": KERNEL + "@kernel\ndef value():\n    return 7\n",
}
PROGRAM = """
from stillheart.models import apart, by_constant, by_kernel
for module in (by_constant, by_kernel, apart):
    print(module.value(), "loaded" if module.value.stats.cache_hits else "compiled")
"""


@pytest.fixture
def models(tmp_path):
    folder = tmp_path / "stillheart/models"
    (folder / "core").mkdir(parents=True)
    for package in (folder.parent, folder, folder / "core"):
        (package / "__init__.py").touch()
    for module in (compute, sources):
        shutil.copy(module.__file__, folder / "core")
    for name, text in MODULES.items():
        (folder / f"{name}.py").write_text(text)
    return folder


def new_process(models, program=PROGRAM, **variables):
    """Each kernel's value, and where its code came from. With -B, Python's own cache plays no part."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")} | variables
    command = [sys.executable, "-B", "-c", program]
    return subprocess.check_output(command, cwd=models.parents[1], env=environment, text=True).splitlines()


def edit(file, old, new):
    """Change a file's content, and neither its size nor its time."""
    before = file.stat()
    file.write_text(file.read_text().replace(old, new))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_kernels_are_compiled_again_only_when_the_content_of_their_sources_changes(models):
    assert new_process(models) == ["4 compiled", "11 compiled", "7 compiled"]
    for file in models.rglob("*.py"):
        os.utime(file, (1e9, 1e9))
    assert new_process(models) == ["4 loaded", "11 loaded", "7 loaded"]
    edit(models / "constants.py", "2", "3")
    edit(models / "inner.py", "10", "20")
    assert new_process(models) == ["6 compiled", "21 compiled", "7 loaded"]


@pytest.mark.parametrize("name", ["._cache", "._cache_file", "._load_overload", " rtsys"])
def test_without_a_private_name_of_numba_kernels_are_still_cached_and_never_stale(models, name):
    """Asking for a name that Numba lacks is the same as meeting a Numba that has dropped it."""
    file = models / "core/compute.py"
    text, n_uses = re.subn(rf"{re.escape(name)}\b", f"{name}_gone", file.read_text())
    assert n_uses > 0
    file.write_text(text)
    assert new_process(models) == ["4 compiled", "11 compiled", "7 compiled"]
    edit(models / "constants.py", "2", "3")
    assert new_process(models) == ["6 compiled", "11 loaded", "7 loaded"]


def test_cached_kernels_load_without_numbas_compiler(models):
    program = PROGRAM + "import sys\nprint('numba.np.linalg' in sys.modules)"
    assert [new_process(models, program)[-1] for _ in ("compiled", "loaded")] == ["True", "False"]


def test_kernels_run_where_no_folder_is_writable(models):
    in_the_way = models / "__pycache__"  # a file, where not even root can make a folder
    in_the_way.touch()
    found = new_process(models, HOME=str(in_the_way), XDG_CACHE_HOME=str(in_the_way))
    assert found == ["4 compiled", "11 compiled", "7 compiled"]
    assert not list(models.parents[1].rglob("*.nbi"))


@pytest.mark.parametrize(
    "statement",
    [
        "import os, stillheart.models.constants as constants",
        "from stillheart.models import (\n    apart,  # (a remark)\n    constants as values,\n)",
        "from stillheart.models import apart, \\\n    constants",
        "from . import constants",
        "from .derived import *",
        "def later():\n    from stillheart.models.constants import GAIN",
    ],
)
def test_each_form_of_import_is_followed(models, statement):
    def digest():
        """From a fresh copy of the module, since one process reads each file once."""
        fresh = runpy.run_path(str(models / "core/sources.py"))
        return fresh["source_digest"](models / "user.py")

    (models / "user.py").write_text(statement)
    before = digest()
    edit(models / "inner.py", "10", "20")
    assert digest() == before
    edit(models / "constants.py", "2", "3")
    assert digest() != before
