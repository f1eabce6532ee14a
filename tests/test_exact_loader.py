from collections import Counter
from itertools import chain

import numpy as np
import pytest
from datasets import Dataset
from datasets.distributed import split_dataset_by_node
from hypothesis import given, settings
from hypothesis import strategies as st

import dataviz as dv
from dataviz.loader.permutation import permute


def on_all_ranks(source, world_size, **options):
    """Each rank's batches."""
    return [
        list(dv.ExactLoader(source, rank=rank, world_size=world_size, collate_fn=list, **options))
        for rank in range(world_size)
    ]


def steps_of(ranks):
    return [list(chain(*batches)) for batches in zip(*ranks, strict=True)]


def epochs_of(source, count, **options):
    loader = dv.ExactLoader(source, batch_size=7, collate_fn=list, **options)
    return [list(chain(*loader)) for _ in range(count)]


@pytest.mark.parametrize("size", [1, 2, 3, 255, 256, 257, 65_535, 65_536, 65_537, 262_145])
def test_the_shuffle_is_a_permutation(size):
    assert (np.sort(permute(np.arange(size), size, (3,))) == np.arange(size)).all()


def test_all_orders_of_a_small_source_are_equally_likely():
    counts = np.array([*Counter(tuple(permute(np.arange(4), 4, (seed,))) for seed in range(480)).values()])
    assert len(counts) == 24
    assert ((counts - 20) ** 2 / 20).sum() < 49.7  # chi-squared, 23 degrees of freedom, p = 0.001


def test_neighbours_are_scattered():
    order = permute(np.arange(100_000), 100_000, (0,))
    assert abs(np.corrcoef(order[:-1], order[1:])[0, 1]) < 0.01
    assert abs(np.corrcoef(order, np.arange(100_000))[0, 1]) < 0.01


def test_a_billion_rows_need_no_start_up_pass():
    loader = dv.ExactLoader(range(10**9), batch_size=250)
    assert len(loader) == 4_000_000
    assert next(iter(loader)).max() > 9 * 10**8


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(0, 70), st.integers(1, 4), st.integers(2, 5), st.booleans())
def test_keep_gives_each_example_once_in_one_order_with_equal_steps(size, world_size, batch_size, shuffle):
    options = {"global_batch_size": batch_size * world_size, "shuffle": shuffle}
    if 0 < size < world_size:
        with pytest.raises(ValueError, match=r'tail="drop".*tail="pad"'):
            on_all_ranks(range(size), world_size, **options)
        return
    ranks = on_all_ranks(range(size), world_size, **options)
    [alone] = on_all_ranks(range(size), 1, **options)
    assert all(1 <= len(batch) <= batch_size for batch in chain(*ranks))
    assert sorted(chain(*alone)) == list(range(size))
    assert list(chain(*steps_of(ranks))) == list(chain(*alone))
    if not 0 < size % (batch_size * world_size) < world_size:
        assert steps_of(ranks) == alone


def test_drop_drops_one_global_remainder():
    ranks = on_all_ranks(range(11), 2, batch_size=2, shuffle=False, tail="drop")
    assert ranks == [[[0, 1], [4, 5]], [[2, 3], [6, 7]]]


def test_pad_fills_the_last_step_and_says_which_rows_are_padding():
    loader = dv.ExactLoader(range(7), batch_size=2, shuffle=False, tail="pad", rank=1, world_size=2)
    assert [(batch.tolist(), loader.padding.tolist()) for batch in loader] == [
        ([2, 3], [False, False]),
        ([6, 0], [False, True]),
    ]


def test_epochs_advance_by_themselves_with_persistent_workers_too():
    first, second = epochs_of(range(30), 2)
    assert first != second
    assert epochs_of(range(30), 2, num_workers=2, persistent_workers=True) == [first, second]
    loader = dv.ExactLoader(range(30), batch_size=7, collate_fn=list)
    loader.set_epoch(1)
    assert list(chain(*loader)) == second


def test_a_batched_map_sees_the_same_batches_under_any_shuffle():
    rows = dv.source([{"n": n} for n in range(23)])
    rows = rows.map(lambda b: {"top": [max(b["n"])] * 5}, batched=True, batch_size=5, drop_last_batch=True)
    [epoch] = epochs_of(rows, 1)
    assert sorted((row["n"], row["top"]) for row in epoch) == [(n, n // 5 * 5 + 4) for n in range(20)]


def test_a_map_that_edits_its_row_does_not_alter_the_source():
    def bump(row):
        row["n"] += 1
        return row

    assert epochs_of(dv.source([{"n": 0}]).map(bump), 2) == [[{"n": 1}], [{"n": 1}]]


def test_a_stream_with_steps_is_counted_whole_not_by_shard():
    stream = Dataset.from_dict({"n": list(range(24))}).to_iterable_dataset(2)
    stream = stream.map(dict, batched=True, batch_size=10, drop_last_batch=True)
    assert epochs_of(stream, 1, shuffle=False) == [[{"n": n} for n in range(20)]]


SOURCES = [[f"{name}{n}" for n in range(size)] for name, size in zip("abc", (5, 10, 20), strict=True)]


@pytest.mark.parametrize(
    ("options", "quotas"),
    [({}, [20, 20, 20]), ({"temperature": 2}, [10, 14, 20]), ({"weights": [0.1, 0.2, 0.3]}, [7, 13, 20])],
)
def test_a_mix_meets_its_quotas_evenly(options, quotas):
    epochs = epochs_of(dv.mix(SOURCES, **options), 10)
    assert len(set(map(tuple, epochs))) == 10
    over_all_epochs = Counter(chain(*epochs))
    for rows, quota in zip(SOURCES, quotas, strict=True):
        assert {over_all_epochs[row] for row in rows} == {10 * quota // len(rows)}
        for epoch in epochs:
            times = [epoch.count(row) for row in rows]
            assert sum(times) == quota
            assert max(times) - min(times) <= 1
            so_far = np.cumsum([row in rows for row in epoch])
            assert np.abs(so_far - np.arange(1, len(epoch) + 1) * quota / len(epoch)).max() < 2


def test_mixes_nest():
    inner = dv.mix([["a"], ["b0", "b1"]]).map(str.upper)
    assert epochs_of(dv.mix([inner, list("wxyz")]), 1, shuffle=False) == [["A", "w", "B0", "x", "A", "y", "B1", "z"]]


def split_stream():
    return split_dataset_by_node(Dataset.from_dict({"n": [1, 2]}).to_iterable_dataset(2), 0, 2)


def packed():
    return dv.source([{"n": 1}, {"n": 2}]).map(lambda batch: {"n": [3]}, batched=True)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: dv.ExactLoader(range(9)), "either global_batch_size"),
        (lambda: dv.ExactLoader(range(9), batch_size=0), "batch_size=0"),
        (lambda: dv.ExactLoader(range(9), 5, rank=0, world_size=2), "multiple of 2"),
        (lambda: dv.ExactLoader(range(9), 4, rank=2, world_size=2), "rank=2"),
        (lambda: dv.ExactLoader(range(9), 4, tail="cut"), "'cut' is not one of"),
        (lambda: dv.ExactLoader(range(9), batch_size=1, rank=0, world_size=2), "impossible"),
        (lambda: dv.ExactLoader(iter([1]), 4), "list_iterator cannot be a source"),
        (lambda: dv.ExactLoader(split_stream(), 4), "already split by node"),
        (lambda: list(dv.ExactLoader(packed(), 4)), "turned 2 rows into 1"),
        (lambda: dv.mix([[1], []]), "Source 1 of the mix is empty"),
        (lambda: dv.mix([[1], [2]], weights=[1, -1]), "2 numbers above 0"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake()
