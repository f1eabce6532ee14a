"""What judging a large trace costs, beside a bare Counter and one DuckDB GROUP BY over the same ids."""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections import Counter
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

import dataviz as dv
from dataviz.trace import folder
from dataviz.trace.format import NO_WORKER, Kind
from dataviz.trace.writer import LogWriter, delivery_frame

RANKS, BATCH = 8, 256


def shuffled_ids(examples):
    ids = np.random.default_rng(0).permutation(examples)
    ids[-1] = ids[0]  # one example lost, and one repeated
    return ids


def write_trace(trace, examples):
    """With the real writer, but no loader, which would take far longer than the analysis."""
    folder.create(trace)
    catalog = folder.write_catalog(trace, [[{"token": "all", "name": None, "rows": examples}]])
    settings = {"batch_size": BATCH, "every_row_due": True, "origins": "index", "positions": "global"}
    for rank, ids in enumerate(np.array_split(shuffled_ids(examples), RANKS)):
        log = LogWriter(folder.new_rank_folder(trace, rank) / folder.MAIN_LOG)
        log.fact("rank", rank=rank, world_size=RANKS, time=time.time_ns(), key="'id'", dry_run=None, versions={})
        log.fact("shard", number=0, source=0, token="all")
        log.fact("pass", iterator=0, round=0, loader="train", epoch=0, catalog=catalog, settings=settings)
        for step, start in enumerate(range(0, len(ids), BATCH)):
            rows = ids[start : start + BATCH].tolist()
            log.examples(Kind.FETCHED, (0, 0), step, len(rows), shards=0, rows=rows, ids=rows)
            log.write(delivery_frame((0, 0), NO_WORKER, step, step, 0, 0))
        log.fact("exhausted", iterator=0, round=0)
        log.fact("closed")
        log.close()


def judge(trace, examples):
    load, started = dv.load, time.perf_counter()
    result = load(trace)
    seconds = time.perf_counter() - started
    assert len(result.missing()) == len(result.duplicated()) == 1
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def counter(trace, examples):
    ids, started = shuffled_ids(examples).tolist(), time.perf_counter()
    Counter(ids)
    return time.perf_counter() - started


def group_by(trace, examples):
    connection = duckdb.connect(config={"memory_limit": "1200MB", "temp_directory": str(trace / "spill")})
    connection.execute("SET enable_progress_bar = false")
    connection.register("ids", pa.table({"id": shuffled_ids(examples)}))
    started = time.perf_counter()
    connection.execute("SELECT id FROM ids GROUP BY id HAVING count(*) > 1").fetchall()
    return time.perf_counter() - started


def alone(task, *arguments):
    """In a new process, so that its peak memory is its own."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(task, arguments)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millions", nargs="*", type=int, default=[1, 10])
    for millions in parser.parse_args().millions:
        with tempfile.TemporaryDirectory() as scratch:
            job = (Path(scratch), millions * 10**6)
            alone(write_trace, *job)
            seconds, gigabytes = alone(judge, *job)
            print(
                f"{millions:>4}M deliveries: {seconds:6.1f} s, {gigabytes:.2f} GB peak; "
                f"{seconds / alone(counter, *job):.1f}x Counter, {seconds / alone(group_by, *job):.1f}x GROUP BY"
            )
