import os
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest
from small_problems import WALK_FILE, write_walk

from npe2storm.api.run import run
from npe2storm.errors import InputError
from npe2storm.problem import load_problem, load_transitions
from npe2storm.runtime.executors import awaited, open_executor

LOOPBACK = {
    "protocol": "tcp",
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "silence_logs": 50,
}
# The first worker to start its fifth block kills itself.
FRAGILE = """
import os, signal, sys
from pathlib import Path
def step(x, u, rng):
    sys.blocks = getattr(sys, "blocks", 0) + 1
    if sys.blocks == 5 and os.environ.get("FRAGILE"):
        try:
            Path(__file__).with_name("killed").touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGKILL)
        except FileExistsError:
            pass
    return x + u + rng.normal(0, 0.1, x.shape)
"""


@contextmanager
def cluster_that_loses_a_worker(folder):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(n_workers=0, **LOOPBACK) as cluster:
        start = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        start += [
            "--nthreads=1",
            "--no-nanny",
            "--no-dashboard",
            "--host=127.0.0.1",
            "--dashboard-address=127.0.0.1:0",
        ]
        workers = [subprocess.Popen(start, cwd=folder, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=120)
            yield cluster.scheduler_address
            assert sorted(worker.poll() or 0 for worker in workers) == [-9, 0]
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_cluster_gives_the_same_numbers_though_a_worker_is_killed(tmp_path, monkeypatch):
    problem = load_problem(write_walk(tmp_path, WALK_FILE.replace("1500", "15000"), FRAGILE))
    expected = run(problem, engine="native")
    monkeypatch.setenv("FRAGILE", "1")
    with cluster_that_loses_a_worker(tmp_path) as address:
        result = run(problem, engine="native", scheduler=address)
    assert np.array_equal(result.data.y, expected.data.y)
    assert np.array_equal(result.model.upper, expected.model.upper)
    assert np.array_equal(result.answers["reach"].lower, expected.answers["reach"].lower)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.parametrize("moment", ["sent", "received"])
def test_a_worker_may_die_while_it_holds_a_finished_result(moment, tmp_path):
    def kill_once(worker, _=None):
        if not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(worker, 9)
            time.sleep(0.5)  # until the scheduler has noticed
        return 42

    class Result:
        def __init__(self):
            time.sleep((tmp_path / "killed").exists())  # so that it is still lost when it has arrived

        def __reduce__(self):
            if moment == "sent":
                return int, (kill_once(os.getpid()),)
            return kill_once, (os.getpid(), os.urandom(2**24))  # so large that it is unpacked in a thread

    with cluster_that_loses_a_worker(tmp_path) as address, open_executor(scheduler=address) as executor:
        assert awaited(executor.submit(Result)) == 42


def test_a_dead_local_worker_is_one_clear_error(tmp_path):
    problem = load_problem(write_walk(tmp_path, code="import os\ndef step(x, u, rng):\n    os._exit(1)"))
    with pytest.raises(InputError, match="a worker process died"), open_executor(2) as executor:
        load_transitions(problem, executor)


def test_a_scheduler_without_workers_is_named_and_losing_it_is_one_clear_error(caplog):
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(n_workers=0, **LOOPBACK) as cluster,
        pytest.raises(InputError, match="has gone"),
        open_executor(scheduler=cluster.scheduler_address) as executor,
    ):
        pending = executor.submit(abs, -1)
        assert "has no workers" in caplog.text
        cluster.close()
        awaited(pending)
