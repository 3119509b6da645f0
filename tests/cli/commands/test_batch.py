import csv
import os
import signal
import subprocess
import sys

import disc
import exports
import numpy as np
import pytest
from support import stillheart, summary

from stillheart.cli import workers


@pytest.fixture
def cohort(tmp_path):
    folder = tmp_path / "cohort"
    exports.save(folder / "patient", exports.siemens())
    for name in ("a", "=1+1"):
        np.savez(
            folder / f"{name}.npz", images=exports.magnitudes(), pixel_mm=exports.MOLLI.pixel_mm, ti_ms=disc.MOLLI_TI_MS
        )
    (folder / "broken.h5").write_text("not a scan")
    return folder


def verdicts(folder):
    with (folder / "batch.csv").open(newline="", encoding="utf-8") as file:
        return {row["scan"]: row["verdict"] for row in csv.DictReader(file)}


def test_a_bad_scan_does_not_stop_a_batch_and_a_rerun_resumes(cohort, tmp_path, capsys):
    out = tmp_path / "out"
    assert stillheart("batch", "molli", cohort, "-o", out) == 1
    assert verdicts(out) == {"'=1+1": "ok", "a": "ok", "broken": "failed", "patient": "ok"}
    written_ns = (out / "a" / "images.h5").stat().st_mtime_ns
    (cohort / "broken.h5").write_bytes((out / "a" / "images.h5").read_bytes())
    assert stillheart("batch", "molli", cohort, "-o", out) == 0
    assert "4 ok (3 done before)" in capsys.readouterr().out
    assert stillheart("batch", "molli", cohort / "a.npz", "-o", out, "--set", "rpca=false") == 1
    assert "--force" in (out / "batch.csv").read_text()
    assert (out / "a" / "images.h5").stat().st_mtime_ns == written_ns


def test_scans_of_the_same_name_get_folders_of_their_own(cohort, tmp_path):
    (tmp_path / "a.npz").write_bytes((cohort / "a.npz").read_bytes())
    assert stillheart("batch", "recon", cohort / "a.npz", tmp_path / "a.npz", "-o", tmp_path / "out", "-j", 1) == 0
    assert [summary(tmp_path / "out" / name)["verdict"] for name in verdicts(tmp_path / "out")] == ["ok", "ok"]


def test_a_job_that_kills_its_worker_fails_alone():
    jobs = {"first": "1 + 1", "fatal": "__import__('os')._exit(1)", "last": "2 + 2"}
    outcomes = dict(workers.locally(eval, jobs, 1))
    assert isinstance(outcomes.pop("fatal"), Exception)
    assert outcomes == {"first": 2, "last": 4}


BUSY = """
from stillheart.cli import workers
job = "print(__import__('os').getpid(), flush=True) or __import__('time').sleep(60)"
list(workers.locally(eval, {"running": job, "waiting": job}, 1))
"""


def test_a_killed_batch_leaves_no_workers():
    with subprocess.Popen([sys.executable, "-c", BUSY], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as batch:
        worker = int(batch.stdout.readline())
        batch.kill()
        try:
            batch.communicate(timeout=20)  # the pipe ends only when every process that inherited it has
        except subprocess.TimeoutExpired:
            os.kill(worker, signal.SIGKILL)
            raise


CLUSTER = """
import sys, distributed
if __name__ == "__main__":
    with distributed.LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None) as cluster:
        print(cluster.scheduler_address, flush=True)
        sys.stdin.read()
        print(len(cluster.scheduler.workers), cluster.scheduler.n_tasks)
"""


def test_a_batch_runs_on_a_dask_cluster_of_two_workers(cohort, tmp_path):
    (tmp_path / "cluster.py").write_text(CLUSTER)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, tmp_path / "cluster.py"], cwd=os.sep, **pipes) as cluster:
        address = cluster.stdout.readline().strip()
        words = ["batch", "molli", "cohort", "-o", "out", "--scheduler", address]
        subprocess.run([sys.executable, "-m", "stillheart.cli", *words], cwd=tmp_path)
        assert cluster.communicate()[0].split() == ["2", "4"]
    assert verdicts(tmp_path / "out") == {"'=1+1": "ok", "a": "ok", "broken": "failed", "patient": "ok"}
