import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
START_A_SERVER = """
import sys
from stillheart.gadgets.hosts import chain_xml, server
chain_xml.installed(("127.0.0.1", 9003))
chain_xml.settings_of("molli", {})
print("jinja2" in sys.modules)
"""


def xml_in(folder):
    return {path.name: path.read_text() for path in folder.glob("*.xml")}


def test_the_shipped_chains_are_those_that_the_template_gives(tmp_path):
    subprocess.run([sys.executable, ROOT / "tools" / "render_chains.py", tmp_path], check=True)
    assert xml_in(ROOT / "chains") == xml_in(tmp_path) != {}, "edit the template in tools/, then run `make chains`"


def test_a_server_reads_its_chains_without_a_template_engine():
    assert subprocess.check_output([sys.executable, "-c", START_A_SERVER], text=True).strip() == "False"
