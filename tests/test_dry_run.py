"""dv.audit on real processes, and what it says when the factory is at fault."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from itertools import count
from pathlib import Path

import psutil
import pytest
import torch
from pipelines import Augmented, Stream, codes, rows_with
from torch.utils.data import DataLoader, DistributedSampler

import dataviz as dv


def plain(rank, world_size, num_workers):
    return DataLoader(Augmented(), 4, num_workers=num_workers)


def descendants():
    return {process.pid for process in psutil.Process().children(recursive=True)}


@pytest.fixture(autouse=True)
def nothing_is_left_behind(tmp_path_factory, monkeypatch):
    scratch = tmp_path_factory.mktemp("t")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setenv("TMPDIR", str(scratch))
    dv.audit(plain)  # the warm server stays
    before = descendants()
    yield
    assert descendants() <= before
    assert list(scratch.iterdir()) == []


def test_ranks_are_processes_in_one_group_with_unrelated_random_states():
    def make_loader(rank, world_size, num_workers):
        total = torch.tensor(rank + 1)
        torch.distributed.all_reduce(total)
        return DataLoader(rows_with([f"{total.item()} {os.getpid()} {torch.rand(()).item()}"]))

    ids = dv.audit(make_loader, world_size=3, key="id").deliveries()["id"].to_pylist()
    totals, pids, draws = zip(*map(str.split, ids), strict=True)
    assert (totals, len(set(pids)), len(set(draws))) == (("6",) * 3, 3, 3)


def test_ranks_listen_on_loopback_only():
    def make_loader(rank, world_size, num_workers):
        listening = [c for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]
        return DataLoader([connection.laddr.ip for connection in listening])

    assert set(dv.audit(make_loader, world_size=2, key=str).deliveries()["id"].to_pylist()) == {"127.0.0.1"}


def test_epochs_hooks_parameters_and_a_kept_trace(tmp_path, capsys):
    def make_loader(rank, world_size, num_workers, size):
        print("building", rank)
        return DataLoader(range(size), 2, sampler=DistributedSampler(range(size)), num_workers=num_workers)

    result = dv.audit(
        make_loader, 2, 1, 2, on_epoch=lambda loader, epoch: loader.sampler.set_epoch(epoch), path=tmp_path, size=12
    )
    assert result.verdict == "All 12 examples arrive exactly once (each of 2 epochs)."
    orders = result.sql("select list(id order by step, rank, slot) ids from deliveries group by epoch")
    assert len(set(map(tuple, orders["ids"].to_pylist()))) == 2
    assert dv.load(tmp_path).deliveries() == result.deliveries()
    assert capsys.readouterr().out == "building 0\nbuilding 1\n"


def test_only_the_returned_loader_is_judged():
    def make_loader(rank, world_size, num_workers):
        list(DataLoader(range(99)))
        loader = DataLoader(Augmented(), 4, num_workers=1, persistent_workers=True)
        next(iter(loader))
        return loader

    assert dv.audit(make_loader, key="id").verdict == "All 11 examples arrive exactly once."


def test_an_endless_stream_takes_a_step_limit():
    result = dv.audit(lambda *_: DataLoader(Stream(count()), 2), max_steps=3)
    assert (result.deliveries()["id"].to_pylist(), result.ok) == (list(range(6)), True)


def test_a_factory_that_raises_shows_the_users_own_line():
    def make_loader(rank, world_size, num_workers):
        return {0: plain(0, 1, 0)}[rank]

    with pytest.raises(dv.DatavizError, match=r"make_loader raised KeyError: 1\s+This was on rank 1") as raised:
        dv.audit(make_loader, world_size=2)
    assert "return {0: plain(0, 1, 0)}[rank]" in str(raised.value)
    assert "dataviz/capture" not in str(raised.value)


def test_a_factory_that_hangs_shows_where():
    def stuck(rank, world_size, num_workers):
        subprocess.Popen(["sleep", "600"], start_new_session=True)
        time.sleep(600)

    with pytest.raises(dv.DatavizError, match=r"(?s)stuck hung.*raise timeout=.*test_dry_run.py.* in stuck"):
        dv.audit(stuck, timeout=1)


def holding_a_lock():
    lock = threading.Lock()
    return lambda *_: lock


@pytest.mark.parametrize(
    ("factory", "options", "message"),
    [
        (lambda *_: None, {}, "returned None, not a loader"),
        (lambda *_: Augmented(), {}, "That is a dataset"),
        (lambda *a: iter(plain(*a)), {}, "That is an iterator"),
        (lambda *_: [[1, 2]], {}, "no loader that is built on torch's DataLoader"),
        (lambda *_: os._exit(3), {}, r"died on rank 0 of 1 \(exit code 3\)"),
        (lambda: None, {}, r"cannot be called as <lambda>\(rank, world_size, num_workers\)"),
        (DataLoader([1]), {}, "Got a DataLoader where a function is needed"),
        (holding_a_lock(), {}, "Create that object inside the factory"),
        (plain, {"key": "uid"}, "key='uid' finds no id.*fields 'id', 'noise'"),
        (plain, {"key": "uid", "num_workers": 2}, "^key='uid' finds no id.*fields 'id', 'noise'"),
        (plain, {"key": lambda row: row}, "^key=<lambda>.*not dict"),
        (plain, {"key": 1.5}, "must be a field's name"),
        (plain, {"world_size": 0}, "world_size=0 must be a whole number, 1 or more"),
        (plain, {"world_size": 100, "num_workers": 8}, "900 processes"),
        (plain, {"expected": 11}, "must be a collection of ids"),
        (plain, {"expected": range(100, 111)}, "Pass key="),
        (plain, {"key": "id", "expected": ["100"]}, "Give both the same type"),
        (plain, {"timeout": None}, "timeout=None"),
    ],
)
def test_mistakes_are_named_with_their_remedy(factory, options, message):
    with pytest.raises(dv.DatavizError, match=message):
        dv.audit(factory, **options)


class FailsAtSix(Augmented):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def __getitem__(self, index):
        return self.fault() if index == 6 else super().__getitem__(index)


@pytest.mark.parametrize(
    ("fault", "workers", "title", "evidence"),
    [
        (lambda: 1 / 0, 0, "raised ZeroDivisionError: division by zero (rank 0)", "in __getitem__"),
        (lambda: 1 / 0, 2, "raised ZeroDivisionError: division by zero (rank 0, worker 1)", "in __getitem__"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), 0, "died: killed by SIGKILL (rank 0)", ""),
        (lambda: time.sleep(600), 2, "hung: no progress for 2 s (rank 0)", "in __getitem__"),
    ],
)
def test_a_loader_that_fails_is_a_finding(fault, workers, title, evidence):
    result = dv.audit(lambda *_: DataLoader(FailsAtSix(fault), 4, num_workers=workers), timeout=2)
    assert codes(result) == [("loader-failed", "error")]
    assert result.verdict == f"The loader {title}."
    assert evidence in result.findings[0].evidence["traceback"]
    assert (result.deliveries().num_rows, result.missing()) == (4, [])


def test_a_failing_hook_is_a_finding_too():
    result = dv.audit(plain, on_epoch=lambda loader, epoch: loader.sampler.set_epoch(epoch))
    assert "AttributeError" in result.verdict


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_caller_that_is_stopped_takes_its_ranks_along(tmp_path, ending):
    source = """
import pathlib, signal, sys, time, dataviz as dv
signal.signal(signal.SIGINT, signal.default_int_handler)
started = pathlib.Path(sys.argv[1])
dv.audit(lambda *_: (started.touch(), time.sleep(600)), world_size=2)
"""
    caller = psutil.Popen([sys.executable, "-c", source, tmp_path / "started"], stderr=subprocess.DEVNULL)
    while not Path(tmp_path / "started").exists():
        assert caller.poll() is None
        time.sleep(0.05)
    family = caller.children(recursive=True)
    caller.send_signal(ending)
    caller.wait(30)
    _, alive = psutil.wait_procs(family, timeout=10)
    assert len(family) == 3
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
