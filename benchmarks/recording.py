"""What recording costs: the time of a recorded epoch over that of an unrecorded one, and the trace's size."""

import statistics
import tempfile
import time
from pathlib import Path

import psutil
from datasets import Dataset
from torch.utils.data import DataLoader

import dataviz as dv

ROUNDS = 21


class DoesNothing:
    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        return {"id": 3 * index}


class TakesAMillisecond:
    def __len__(self):
        return 960

    def __getitem__(self, index):
        until = time.perf_counter() + 0.001
        while time.perf_counter() < until:
            pass
        return {"id": index}


def epoch_seconds(loader):
    started = time.perf_counter()
    for _ in loader:
        pass
    return time.perf_counter() - started


def measure(name, loader, key, examples):
    ratios = []
    for _ in range(ROUNDS):  # in turns, so that a busy moment hits both
        plain = epoch_seconds(loader)
        with tempfile.TemporaryDirectory() as folder:
            with dv.record(folder, key=key):
                ratios.append(epoch_seconds(loader) / plain)
            size = sum(log.stat().st_size for log in Path(folder).rglob("*.log"))
    print(f"{name:<44} {statistics.median(ratios):5.2f}x  {size / examples:4.1f} bytes an example")


def memory_growth(examples=10_000_000):
    process, sizes = psutil.Process(), []
    with tempfile.TemporaryDirectory() as folder, dv.record(folder):
        for step, _ in enumerate(DataLoader(range(examples), 32, collate_fn=len)):
            if step % 10_000 == 9_999:
                sizes.append(process.memory_info().rss)
    print(f"memory over {examples:,} examples: {max(sizes) / sizes[0]:.3f}x that after the first 320,000")


if __name__ == "__main__":
    nothing, slow = DoesNothing(), TakesAMillisecond()
    stream = Dataset.from_dict({"id": range(20_000)}).to_iterable_dataset(8).map(dict).shuffle(seed=0)
    measure("a dataset that does nothing, by position", DataLoader(nothing, 32, shuffle=True), None, len(nothing))
    measure("a dataset that does nothing, by key", DataLoader(nothing, 32, shuffle=True), "id", len(nothing))
    measure("1 ms an example, by key", DataLoader(slow, 32, shuffle=True), "id", len(slow))
    measure("Hugging Face stream, idle map and shuffle", DataLoader(stream, 32), "id", 20_000)
    memory_growth()
