"""A pass reads each sequence once, for any shards, ranks and restarts."""

import functools
import itertools
import json
import pickle

import numpy as np
import pytest

from tests.data.datasets.compositions import SIZES, combined, distributed, hdf, mapped, meta, multi
from tfengine.data import FeedDictDataProvider, batches, init_dataset
from tfengine.data.feeding.resharding import ReshardedProvider, common_position
from tfengine.data.io.file_lists import balance_by_size
from tfengine.data.placement import Placement
from tfengine.errors import DataError

pytestmark = pytest.mark.usefixtures("files")


def all_tags(names):
    return sorted(f"{name}{n}" for name in names for n in range(SIZES[name]))


def steps_of(dataset, **options):
    return [batch["seq_tag"] for batch in batches(dataset, **options)]


def open_share(spec, epoch, max_seqs, rank, num_ranks):
    dataset = init_dataset(spec, placement=Placement(rank, num_ranks))
    dataset.init_seq_order(epoch)
    plan = dataset.generate_batches(recurrent_net=True, batch_size=0, max_seqs=max_seqs)
    part = None if dataset.shards_itself else slice(rank, None, num_ranks)
    return FeedDictDataProvider(dataset=dataset, batches=plan, extern_data=dataset.describe(), batch_slice=part)


@pytest.mark.parametrize("seed", range(24))
def test_any_shards_ranks_and_restarts(seed):
    random = np.random.default_rng(seed)
    names, parts = random.permutation(list(SIZES))[: random.integers(3, 6)], int(random.integers(1, 4))
    options = {"partition_epoch": parts, "seq_ordering": str(random.choice(["default", "random"]))}
    files = [f"{name}.hdf" for name in names]
    spec = distributed(files=files, distrib_shard_files=seed % 4 > 0, **options) if seed % 8 else hdf(*names, **options)
    tags, counted = [], 0
    for epoch in range(parts + 1, 2 * parts + 1):
        opener, positions, is_over = functools.partial(open_share, spec, epoch, int(random.integers(1, 4))), [], False
        while not is_over:
            count, providers = int(random.integers(1, 5)), []
            common = common_position(positions) if positions and seed % 4 == 0 else None
            for rank in range(count):
                providers.append(
                    ReshardedProvider(opener, positions, rank, count)
                    if positions and not common
                    else opener(rank, count)
                )
                if common:
                    providers[-1].load_state_dict(common)
            positions, is_over = [], True
            for provider in providers:
                with provider:
                    for batch in itertools.islice(provider, random.integers(6)):
                        tags += batch["seq_tag"]
                        counted += provider.count_new_seqs()
                    is_over &= not provider.have_more_data()
                    positions.append(json.loads(json.dumps(provider.state_dict())))
    assert sorted(tags) == all_tags(names)
    assert counted == len(tags)


def changing_ordering(epoch, **_):
    return ["sorted", "random", "random", "reverse"][epoch % 4]


SHUFFLED = {"seq_ordering": "random", "partition_epoch": 3}


@pytest.mark.parametrize(
    ("spec", "epochs"),
    [
        (combined(partition_epoch=3), 3),
        (combined(**SHUFFLED), 3),
        (combined(mapped(), partition_epoch=3, seq_ordering="random_dataset"), 3),
        (combined(partition_epoch=3, seq_ordering="laplace:2"), 3),
        (meta(**SHUFFLED), 3),
        (multi(mapped(hdf("b", **SHUFFLED))), 3),
        (hdf("b", "f", seq_ordering=changing_ordering, partition_epoch=3), 3),
        (hdf("b", "f", seq_ordering="default_every_n:4", partition_epoch=3), 3),
    ],
)
def test_the_sub_epochs_of_each_pass_cover_the_corpus_once(spec, epochs):
    dataset = init_dataset(spec)
    for first in (1, epochs + 1):
        steps = [tags for epoch in range(first, first + epochs) for tags in steps_of(dataset, epoch=epoch)]
        assert sorted(itertools.chain(*steps)) == sorted(dataset.get_all_tags())
    dataset.close()


@pytest.mark.parametrize("outer", [{"partition_epoch": 2}, {"sampling_sizes": 3}])
def test_no_sub_epoch_of_a_part_is_left_out_for_ever(outer):
    spec = combined(hdf("b", partition_epoch=2), **outer)
    tags = [tag for epoch in range(1, 5) for tags in steps_of(spec, epoch=epoch) for tag in tags]
    assert sorted(tag for tag in tags if tag.startswith("b")) == all_tags("b")


def test_files_are_balanced_by_size():
    assert balance_by_size([9, 9, 1, 1], 2) == [[0, 2], [1, 3]]
    random = np.random.default_rng(0)
    for _ in range(100):
        sizes, count = random.integers(100, size=random.integers(1, 20)).tolist(), int(random.integers(1, 6))
        shares = balance_by_size(sizes, count)
        loads = [sum(sizes[position] for position in share) for share in shares]
        assert sorted(itertools.chain(*shares)) == list(range(len(sizes)))
        assert all(
            load - min(loads) <= min(sizes[p] for p in share)
            for load, share in zip(loads, shares, strict=True)
            if share
        )


@pytest.mark.parametrize("spec", [distributed(distrib_shard_files=True), hdf(*SIZES)])
def test_batches_overrides_a_placement_only_for_its_own_call(spec):
    placed = [pickle.loads(pickle.dumps(init_dataset(spec, placement=Placement(rank, 2)))) for rank in range(2)]
    shares = [steps_of(dataset, max_seqs=4) for dataset in placed]
    assert sorted(itertools.chain(*shares[0], *shares[1])) == all_tags(SIZES)
    assert sorted(itertools.chain(*steps_of(placed[1], num_ranks=1))) == all_tags(SIZES)
    assert steps_of(placed[1], max_seqs=4) == shares[1]


@pytest.mark.parametrize("num_ranks", [2, 3, 5])
@pytest.mark.parametrize("spec", [distributed(distrib_shard_files=True), hdf(*SIZES)])
def test_splitting_gives_equal_steps_and_loses_nothing(spec, num_ranks):
    options = {"num_ranks": num_ranks, "equal_ranks": "split", "max_seqs": 8}
    shares = [steps_of(spec, rank=rank, **options) for rank in range(num_ranks)]
    assert len(set(map(len, shares))) == 1
    assert sorted(tag for share in shares for tags in share for tag in tags) == all_tags(SIZES)
    running, resumed = batches(spec, rank=1, **options), batches(spec, rank=1, **options)
    next(running)
    resumed.load_state_dict(running.state_dict())
    running.close()
    assert [batch["seq_tag"] for batch in resumed] == shares[1][1:]


@pytest.mark.parametrize("names", ["f", "ef"])
def test_a_rank_with_too_few_rows_to_split_shares_the_files_of_the_others(names):
    spec = distributed(files=[f"{name}.hdf" for name in names], distrib_shard_files=True)
    datasets = [init_dataset(spec, placement=Placement(rank, 2)) for rank in range(2)]
    for epoch in (1, 2):
        shares = [steps_of(dataset, epoch=epoch, equal_ranks="split", max_seqs=2) for dataset in datasets]
        assert len(shares[0]) == len(shares[1])
        assert sorted(itertools.chain(*shares[0], *shares[1])) == all_tags(names)


@pytest.mark.parametrize("spec", [distributed(distrib_shard_files=True), hdf(*SIZES, seq_ordering="sorted")])
def test_a_fixed_order_does_not_lose_the_same_batches_for_ever(spec):
    seen = set()
    for epoch in range(1, 7):
        shares = [steps_of(spec, epoch=epoch, rank=r, num_ranks=3, equal_ranks=True, max_seqs=4) for r in range(3)]
        assert len(set(map(len, shares))) == 1
        seen.update(tag for share in shares for tags in share for tag in tags)
        assert epoch > 1 or len(seen) < len(all_tags(SIZES))
    assert sorted(seen) == all_tags(SIZES)


def test_equal_ranks_never_give_an_epoch_of_no_steps():
    with pytest.raises(DataError, match="too few files"):
        batches(distributed(files=["a.hdf"], distrib_shard_files=True), num_ranks=2, equal_ranks=True)


@pytest.mark.parametrize("options", [{"chunking": "3:2", "context_window": 7}, {"recurrent_net": False}])
def test_a_sequence_counts_once_however_it_is_cut(options):
    running = batches(hdf("b"), batch_size=7, data_keys=["data"], **options)
    assert sum(running._provider.count_new_seqs() for _ in running) == SIZES["b"]
