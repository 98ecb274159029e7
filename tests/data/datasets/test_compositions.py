"""The wrapping and generated datasets."""

import gc
import json
import pickle
import sys
from collections import Counter

import numpy as np
import pytest

from tests.data.datasets import compositions
from tests.data.datasets.compositions import combined, distributed, hdf, mapped, meta, multi, thin_out, write_file
from tests.data.datasets.recorded_compositions import SUMMARIES
from tests.data.hdf_samples import epoch_tags, read_all, unpadded
from tfengine.data import batches, init_dataset
from tfengine.data.base import seq_reader as reading
from tfengine.data.datasets.stream_functions import LaplaceOrdering, Sequential
from tfengine.data.io.file_lists import split_by_size
from tfengine.data.placement import Placement
from tfengine.errors import DataError
from tfengine.tensor import Dim, Tensor, TensorDict

pytestmark = pytest.mark.usefixtures("files")
SPECS = compositions.specs(LaplaceOrdering)
# Its second sub-epoch repeats sequences of the first, since the parts are shuffled again.
OVERLAPPING_IN_RETURNN = ("combined random", "combined by dataset")
TEN = [f"t{i}" for i in range(10)]


def tags_of(dataset, **options):
    return [tag for batch in batches(dataset, **options) for tag in batch["seq_tag"]]


@pytest.mark.parametrize("name", SPECS)
def test_sequences_are_the_recorded_ones_and_batches_hold_them(name):
    dataset = init_dataset(SPECS[name])
    epochs = slice(None, None, 2 if name in OVERLAPPING_IN_RETURNN else 1)
    assert compositions.summary(dataset)[epochs] == SUMMARIES[name][epochs]
    found = read_all(dataset, planning={"epoch": 3})
    for key in dataset.get_data_keys():
        rows = unpadded(found, key)
        assert len(rows) == dataset.num_seqs
        for seq_idx, row in enumerate(rows):
            np.testing.assert_array_equal(row, dataset.get_data(seq_idx, key))
    dataset.close()


@pytest.mark.parametrize("name", SPECS)
def test_a_dataset_knows_whether_it_takes_an_order(name):
    dataset = init_dataset(SPECS[name])
    try:
        was_taken = dataset.init_seq_order(1, seq_order=[0])
    except DataError as error:
        assert "makes its own order" in str(error) or "no fixed list" in str(error)
        was_taken = False
    assert dataset.takes_given_order == was_taken
    dataset.close()


def ten_sequences(kind, **options):
    write_file("ten.hdf", TEN)
    halves = {"x": hdf("first"), "y": hdf("second")}
    for half, tags in zip(halves.values(), (TEN[:4], TEN[4:]), strict=True):
        write_file(half["files"][0], tags)
    rows = [{"data": np.ones((i * 7 % 10 + 1, 2))} for i in range(10)]
    return {
        "static": {"class": "StaticDataset", "data": rows, **options},
        "sequence": {"class": "SequenceDataset", "data": rows, **options},
        "generated": {"class": "DummyDataset", "input_dim": 2, "output_dim": 3, "num_seqs": 10, **options},
        "meta": meta(hdf("ten"), hdf("ten"), **options),
        "controlled": meta(hdf("ten", **options), hdf("ten"), seq_order_control_dataset="x"),
        "combined": combined(datasets=halves, data_map={(name, "data"): "data" for name in halves}, **options),
        "multi": multi(hdf("ten"), **options),
        "dedicated": multi(hdf("ten"), sharding_method="dedicated", **options),
        "mapped": mapped(hdf("ten", **options)),
        "files": distributed(files=[write_file(f"{tag}.hdf", [tag]) for tag in TEN], **options),
    }[kind]


KINDS = ["static", "sequence", "generated", "meta", "controlled", "combined", "multi", "dedicated", "mapped"]
ORDERINGS = ["default", "sorted", "random", "laplace:2", "sort_bin_shuffle_x2:3"]


@pytest.mark.parametrize(
    ("kind", "ordering"),
    [(kind, ordering) for kind in KINDS for ordering in ORDERINGS]
    + [("files", "default"), ("files", "random"), ("combined", "random_dataset")],
)
def test_sub_epochs_cover_the_corpus_once(kind, ordering):
    dataset = init_dataset(ten_sequences(kind, partition_epoch=3, seq_ordering=ordering))
    first, second = (
        [tag for epoch in epochs for tag in epoch_tags(dataset, epoch)] for epochs in ((1, 2, 3), (4, 5, 6))
    )
    assert sorted(first) == sorted(second) == sorted(dataset.get_all_tags())
    assert len(set(first)) == 10
    assert first != second or ordering in ("default", "sorted")


def test_meta_joins_by_tag_and_names_what_is_missing(files):
    parts = hdf("abc"), hdf("ba")
    write_file("abc.hdf", list("abc")), write_file("ba.hdf", list("ba"))
    (files / "ab.txt").write_text("a\nb\n")
    (batch,) = batches(meta(*parts, seq_list_filter_file="ab.txt"))
    assert batch["seq_tag"] == ["a", "b"]
    np.testing.assert_array_equal(batch["data"], batch["more"])
    with pytest.raises(DataError, match='"train_y" lacks the sequence "c"'):
        batches(meta(*parts, name="train"))


def test_meta_sorts_by_its_file_of_lengths(files):
    (files / "keyed.json").write_text(json.dumps({f"b{i}": {"data": 20 - i, "classes": i} for i in range(12)}))
    assert tags_of(meta(seq_lens_file="keyed.json", seq_ordering="sorted")) == [f"b{i}" for i in reversed(range(12))]


def test_keys_of_one_name_in_two_parts_may_differ_in_length():
    spec = meta(y=hdf("d"), seq_list_file={"x": "some.txt", "y": "others.txt"})
    (batch,) = batches({**spec, "data_dtypes": {"classes": "int64"}})
    assert batch["data_seq_lens"].tolist() != batch["more_seq_lens"].tolist()
    assert batch["classes"].dtype == np.int64


SOME = ["b0", "b2", "b4", "b7", "b9"]
FILTER = {"seq_list_filter_file": "some.txt"}


@pytest.mark.parametrize(
    "spec",
    [
        meta(hdf("b", **FILTER)),
        meta(y=hdf("b-backwards", **FILTER), seq_ordering="sorted"),
        meta(y=hdf("b-backwards", **FILTER), seq_order_control_dataset="x"),
        meta(y=mapped(hdf("b-backwards", **FILTER))),
        meta(meta(hdf("b", **FILTER))),
        meta(seq_order_control_dataset="x", **FILTER),
        meta(y=hdf("d", seq_list_filter_file="others.txt"), seq_list_file={"x": "b.txt", "y": "d.txt"}),
        mapped(**FILTER),
    ],
)
def test_a_filter_applies_wherever_it_stands(files, spec):
    (files / "b.txt").write_text("\n".join(["b1", *SOME]))
    (files / "d.txt").write_text("d2\nd1\nd8\nd3\nd0\nd5\n")
    assert sorted(tags_of(spec)) == SOME


@pytest.mark.parametrize("spec", [meta(seq_order_control_dataset="x"), mapped(hdf("b"))])
def test_a_wrapper_hands_its_order_to_the_part_that_makes_it(spec):
    options = {"partition_epoch": 2, "seq_ordering": "random"}
    assert tags_of(spec, epoch=2, **options) == tags_of(hdf("b"), epoch=2, **options)


@pytest.mark.parametrize("outer", [{}, {"_num_shards": 2}, {"fixed_random_seed": 7}])
def test_the_options_of_the_part_that_gives_data_apply(outer):
    options = {"partition_epoch": 2, "seq_ordering": "random"}
    assert tags_of(meta(hdf("b", **options), **outer), epoch=2) == tags_of(hdf("b", **options, **outer), epoch=2)


@pytest.mark.parametrize(
    "spec",
    [hdf("b", partition_epoch=3, seq_ordering="random_sample"), combined(sampling_sizes=2), mapped(repeat_epoch=2)],
)
def test_a_whole_pass_has_each_sequence_once(spec):
    dataset = init_dataset(spec, placement=Placement(whole=True, keeps_order=True))
    assert sorted(tags_of(dataset, epoch=2)) == sorted(dataset.get_all_tags())


def test_a_dataset_lists_its_files():
    spec = combined(meta(hdf("b", **FILTER), seq_lens_file="lens.json"), distributed(files="files.txt"))
    hdf_files = {f"{name}.hdf" for name in (*compositions.SIZES, "b-backwards")}
    assert sorted(init_dataset(spec).source_files()) == sorted({"some.txt", "lens.json", "files.txt", *hdf_files})


def test_an_option_that_comes_too_late_for_a_wrapper_is_refused():
    with pytest.raises(DataError, match='"seq_ordering": comes too late'):
        batches(init_dataset(mapped()), seq_ordering="random")


def test_generated_sequences_are_not_sorted():
    assert tags_of({"class": "Task12AXDataset", "num_seqs": 6}, seq_ordering="sorted") == [f"seq-{i}" for i in range(6)]


def test_combined_samples_from_a_stream_of_unknown_length():
    stream = mapped(map_seq_stream=thin_out)
    tags = tags_of(combined(stream, seq_ordering="random_dataset"))
    assert [tag for tag in tags if tag[0] == "b"] == tags_of(stream)
    assert Counter(tag[0] for tag in tags if tag[0] != "b") == {"c": 4, "d": 9}
    assert [tag[0] for tag in tags] != sorted(tag[0] for tag in tags)


def test_map_outputs_describe_new_keys():
    def total(seq, **_):
        frames = seq["data"].raw_tensor
        sums = Tensor("sum", dims=[Dim(2)], raw_tensor=frames.sum(0))
        return TensorDict({"data": seq["data"], "sum": sums})

    outputs = {"data": {"dims": [Dim(None), Dim(2)]}, "sum": {"shape": (2,)}}
    (batch,) = batches(mapped(map_seq=Sequential(compositions.jitter, total), map_outputs=outputs))
    np.testing.assert_allclose(batch["sum"], batch["data"].sum(1), rtol=1e-5)
    assert sorted(batch["seq_tag"]) == sorted(f"b{i}" for i in range(12))
    with pytest.raises(DataError, match=r'"b\d+": has no key "classes".*map_outputs'):
        tags_of(mapped(map_seq=total))


def test_mapping_in_place_leaves_the_source_alone():
    def double(seq, **_):
        seq["data"].raw_tensor *= 2
        return seq

    rows = [{"data": np.ones((2, 1), "f")}]
    assert next(batches(mapped(rows, map_seq=double)))["data"].max() == 2
    assert rows[0]["data"].max() == 1


def test_a_stream_runs_once_and_no_further_than_needed():
    seen = []

    def watch(seqs, **_):
        for seq in seqs:
            seen.append(seq["seq_tag"].raw_tensor.item())
            yield seq

    rows = [{"data": np.ones((2, 1))}] * 500
    epoch = batches(mapped(rows, map_seq_stream=watch), max_seqs=4, capacity=1)
    next(epoch)
    assert len(seen) < 100
    assert len(list(epoch)) == 124
    assert len(seen) == 500


def test_a_stream_too_large_to_cache_is_restarted(monkeypatch):
    spec = mapped(hdf("a", "b", "d", "f"), map_seq_stream=thin_out)
    expected = list(batches(spec, max_seqs=3, shuffle_batches=True))
    monkeypatch.setattr(reading, "MAX_CACHED_BYTES", 2000)
    np.testing.assert_equal(list(batches(spec, max_seqs=3, shuffle_batches=True)), expected)


def joined(files):
    return meta(
        *({"class": "HDFDataset", "files": files, "seq_ordering": "random"},) * 2, seq_order_control_dataset="x"
    )


@pytest.mark.parametrize("wrap", [dict, mapped])
def test_ranks_share_out_files_and_nothing_is_sharded_twice(wrap):
    paths = [write_file(f"{n}.hdf", [f"{n}-{i}" for i in range(10)]) for n in range(8)]
    spec = distributed(
        files=paths, get_sub_epoch_dataset=joined, distrib_shard_files=True, partition_epoch=2, seq_ordering="random"
    )
    tags = []
    for rank in range(4):
        dataset = init_dataset(wrap(spec), placement=Placement(rank, 4, rank * 16127))
        assert dataset.shards_itself
        for epoch in (1, 2):
            tags += tags_of(dataset, epoch=epoch, rank=rank, num_ranks=4)
    assert len(tags) == len(set(tags)) == 80


def test_seed_offset_and_shard_reach_a_nested_dataset_in_a_child():
    orders = []
    for rank in range(2):
        placement = Placement(rank, 2, rank * 16127)
        spec = distributed(files=["b.hdf", "b.hdf"], get_sub_epoch_dataset=joined, distrib_shard_files=True)
        dataset = init_dataset({**spec, "use_worker_proc": True}, placement=placement)
        dataset = pickle.loads(pickle.dumps(dataset))
        dataset.init_seq_order(1)
        orders.append(epoch_tags(dataset, 2))
        assert orders[-1] == epoch_tags(init_dataset(spec, placement=placement), 2)
        assert orders[-1] == [f"b{i}" for i in np.random.RandomState(2 + rank * 16127).permutation(12)]
        dataset.close()
    assert orders[0] != orders[1]


def test_files_are_shared_out_whole_and_no_share_is_empty():
    random = np.random.default_rng(0)
    for _ in range(300):
        sizes = (random.integers(4, size=random.integers(1, 12)) ** 5).tolist()
        count = int(random.integers(len(sizes))) + 1
        shares = [range(len(sizes))[share] for share in split_by_size(sizes, count)]
        assert len(shares) == count and all(shares)
        assert [number for share in shares for number in share] == list(range(len(sizes)))


def test_a_failed_constructor_is_collected_quietly(monkeypatch):
    complaints = []
    monkeypatch.setattr(sys, "unraisablehook", complaints.append)
    with pytest.raises(DataError, match=r"none\.hdf: cannot be opened"):
        init_dataset(distributed(files=["none.hdf"]))
    gc.collect()
    assert not complaints


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (meta(data_map={"data": ("w", "data")}), '"w" is not in "datasets"'),
        (meta(data_map={"data": ("x", "dat")}), 'Did you mean "data"'),
        (meta(seq_order_control_dataset="q"), '"q" is not in data_map'),
        (meta(data_dims={"data": (3, 2)}), '"data_dims"'),
        (meta(seq_list_file={"x": "some.txt"}), 'no list for the dataset "y"'),
        (meta(hdf("b", chunking="4:2")), '"chunking": has no effect inside'),
        (mapped(hdf("b", context_window=3)), '"context_window": has no effect inside'),
        (meta(y=hdf("b", seq_ordering="random")), '"seq_ordering": has no effect'),
        (meta(hdf("b", seq_ordering="random"), seq_ordering="reverse"), "is 'reverse', but 'random'"),
        (meta(hdf("b", partition_epoch=2), partition_epoch=3), '"partition_epoch": is 3, but 2'),
        (
            meta(y=mapped(hdf("b", partition_epoch=2)), seq_order_control_dataset="x"),
            '"partition_epoch": has no effect',
        ),
        (meta(y=hdf("b", _num_shards=2)), '"_num_shards": has no effect'),
        (multi(hdf("b", partition_epoch=2), partition_epoch=3), '"partition_epoch": is 3, but 2'),
        (mapped(seq_ordering="reverse"), "\"seq_ordering\": is 'reverse', but 'random'"),
        (combined(hdf("b-backwards")), "Map them to different keys"),
        (combined(seq_ordering="interleave", partition_epoch=2), '"partition_epoch": cannot apply'),
        (combined(interleave_gumbel_scale=1.0), '"interleave_gumbel_scale"'),
        (combined(sampling_sizes={"x": 1}), '"sampling_sizes"'),
        (mapped(map_seq=None), "give either"),
        (mapped(map_seq=lambda seq, **_: None), "must give a TensorDict"),
        (mapped(map_seq_stream=thin_out, map_seq_stream_preserves_num_seqs=True), "changes the number"),
        (multi(hdf("a"), num_workers=0), '"num_workers"'),
        (distributed(partition_epoch=8), "7 files cannot fill 8"),
        (distributed(sharding_fix=False), '"sharding_fix"'),
        (distributed(repeat_epoch=2), '"repeat_epoch"'),
        (distributed(get_sub_epoch_dataset=lambda files: hdf("a", partition_epoch=2)), "would lose data"),
        ({"class": "Task12AXDataset"}, '"num_seqs": missing'),
        ({"class": "CopyTaskDataset", "nsymbols": 3, "num_seqs": 1}, 'Set "minlen"'),
        ({"class": "StaticDataset", "data": [{"data": np.ones((2, 3))}], "input_dim": 4}, r"\(4, 2\), but the data"),
    ],
)
def test_bad_option(spec, message):
    with pytest.raises(DataError, match=message):
        tags_of(spec)
