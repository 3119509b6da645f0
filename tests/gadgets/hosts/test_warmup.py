import subprocess
import sys

# In a process of its own, where no other test has compiled anything.
PROGRAM = """
import gc, io
import numba.core.registry
from stillheart.gadgets.mrd import wire
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.hosts.warmup import warm_up
from stillheart.simulator.exam import simulate
from stillheart.simulator.acquisition.sampling import Sampling

def compiled():
    return sum(len(k.signatures) for k in gc.get_objects() if type(k) is numba.core.registry.CPUDispatcher)

scans = [simulate("molli", sampling=Sampling((72, 96))).scan(images=images) for images in (False, True)]
scans.append(simulate("tagging").scan(images=True))
sent = [b"".join(map(wire.encode, scan.items)) + wire.CLOSE for scan in scans]
cold = compiled()
warm_up()
warm = compiled()
for scan, data, pipeline in zip(scans, sent, ("molli", "molli", "tracking")):
    list(process(wire.Reader(io.BytesIO(data)), scan.header, Settings(pipeline)))
print(warm - cold, compiled() - warm)
"""


def test_a_scan_after_the_warm_up_compiles_nothing():
    output = subprocess.run([sys.executable, "-c", PROGRAM], check=True, capture_output=True, text=True).stdout
    by_warm_up, by_scans = map(int, output.split())
    assert by_warm_up > 0
    assert by_scans == 0
