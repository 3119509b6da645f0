"""The two hosts as processes of their own, for the tests and the benchmarks."""

import contextlib
import re
import socket
import subprocess
import sys
from xml.etree import ElementTree

from stillheart.gadgets.hosts import chain_xml

TIMEOUT_S = 120


@contextlib.contextmanager
def server_process(env=None):
    """The process of `stillheart serve`, and its port, which must be on loopback."""
    command = [sys.executable, "-m", "stillheart.cli", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=env) as process:
        try:
            yield process, int(re.search(r"127\.0\.0\.1:(\d+)$", process.stdout.readline())[1])
        finally:
            process.terminate()


@contextlib.contextmanager
def executed(env=None):
    """The process that Gadgetron starts for a shipped chain, and Gadgetron's end of its connection."""
    node = ElementTree.fromstring(chain_xml.shipped("molli")).find("stream/external/execute")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(TIMEOUT_S)
        words = [str(listener.getsockname()[1]), node.get("name"), node.get("target")]
        with subprocess.Popen(
            [sys.executable, "-m", "gadgetron", *words], stderr=subprocess.DEVNULL, env=env
        ) as process:
            with listener.accept()[0] as sock:
                yield process, sock
            assert process.wait(TIMEOUT_S) == 0
