"""Batches on Dask clusters that the tests start on the loopback interface."""

import os
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import energyseg as es
from energyseg.cli import main
from energyseg.core.errors import InputWarning
from energyseg.liver.batch import cluster, find_cases, run_batch
from energyseg.liver.batch.task import CaseTask
from helpers.cluster_worker import allow_only_loopback
from helpers.findings import AFFINE, make_findings, read_files, stub_analysis

distributed = pytest.importorskip("distributed")


@pytest.fixture(autouse=True)
def analyses(tmp_path, monkeypatch):
    allow_only_loopback(monkeypatch)
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        es.write(es.Volume(np.full((6, 20, 30), -50, np.int16), AFFINE), f"cases/{name}.nii")
    findings = make_findings()
    return stub_analysis(monkeypatch, lambda *_, **__: findings)


def start_cluster(**options):
    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False} | options
    return distributed.LocalCluster(
        host="127.0.0.1", protocol="tcp://", dashboard_address=None, **options
    )


def run_batch_command(*flags, output="out"):
    return main(["batch", "cases", "-o", output, *flags])


def test_cluster_survives_a_killed_worker_with_the_outputs_of_a_local_run(analyses, tmp_path):
    record = tmp_path / "killed"
    environment = {"KILLED_WORKER_RECORD": str(record)}
    with start_cluster(processes=True, preload="helpers.cluster_worker", env=environment) as dask:
        assert run_batch_command("--radiomics", "--scheduler", dask.scheduler_address) == 0
    assert int(record.read_text()) != os.getpid() and not analyses
    assert run_batch_command("--radiomics") == 0 and not analyses

    assert run_batch_command("--radiomics", output="local") == 0 and len(analyses) == 2
    for name in ("", "a", "b"):
        assert read_files(Path("out", name)) == read_files(Path("local", name))
    assert not list(Path("out").rglob(".*"))


def test_only_the_case_that_kills_workers_fails(monkeypatch):
    run_task, attempts = CaseTask.run, []

    def run_or_die(task, progress):
        attempts.append(name := task.directory.name)
        if name == "a" or attempts.count("b") == 1:
            raise distributed.KilledWorker(name, SimpleNamespace(address="worker"), 3)
        return run_task(task, progress)

    monkeypatch.setattr(CaseTask, "run", run_or_die)
    with start_cluster() as dask:
        results = run_batch(find_cases("cases", "out"), "out", scheduler=dask.scheduler_address)
    errors = {result.name: result.error for result in results}
    assert errors["b"] is None and "more memory" in errors["a"]


def test_lost_scheduler_stops_the_batch(monkeypatch):
    submit = distributed.Client.submit

    def submit_and_cancel(client, *arguments, **options):
        (future := submit(client, *arguments, **options)).cancel()
        return future

    monkeypatch.setattr(distributed.Client, "submit", submit_and_cancel)
    with (
        start_cluster(n_workers=0) as dask,
        pytest.warns(InputWarning, match="no workers"),
        pytest.raises(es.InputError, match="again to resume"),
    ):
        run_batch(find_cases("cases", "out"), "out", scheduler=dask.scheduler_address)


def test_worker_needs_the_same_version_and_output_directory(analyses, tmp_path):
    task = CaseTask(find_cases("cases", "out")[0].case, {}, tmp_path / "out/a", False, False)
    assert "Install 0.0" in cluster._run_task(task, tmp_path, "0.0").row["message"]
    assert "Mount it" in cluster._run_task(task, tmp_path / "absent", es.__version__).row["message"]
    assert not analyses


def test_unusable_scheduler_is_refused(monkeypatch, capsys):
    monkeypatch.setattr(cluster, "CONNECTION_TIMEOUT_S", 0.1)
    with socket.socket() as reserved:  # it does not listen
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        assert run_batch_command("--scheduler", address) == 2
        assert "Can't connect" in capsys.readouterr().err
        assert run_batch_command("--scheduler", "") == 2 and "is empty" in capsys.readouterr().err
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert run_batch_command("--scheduler", address) == 2
    assert "energyseg[cluster]" in capsys.readouterr().err and not Path("out").exists()
