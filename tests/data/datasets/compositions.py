"""Specs for the wrapping and generated datasets. They use nothing of tfengine, so that RETURNN can run them too."""

import json
import pickle
import zlib

import h5py
import numpy as np

SIZES = {"a": 7, "b": 12, "c": 4, "d": 9, "e": 3, "f": 15, "g": 5}


def write_file(path, tags, features=2):
    """Features and labels that follow from the tag alone."""
    draws = [np.random.RandomState(zlib.crc32(tag.encode())) for tag in tags]
    lengths = [random.randint(2, 12) for random in draws]
    with h5py.File(path, "w") as file:
        file["inputs"] = np.concatenate([r.randn(n, features) for r, n in zip(draws, lengths, strict=True)], dtype="f")
        labels = [r.randint(5, size=n // 2) for r, n in zip(draws, lengths, strict=True)]
        file["targets/data/classes"] = np.concatenate(labels, dtype="int32")
        file.create_group("targets/size").attrs["classes"] = [5, 1]
        file["targets/labels/classes"] = np.array(list("vwxyz"), "S")
        file["seqLengths"] = np.array([[n, n // 2] for n in lengths], "int32")
        file["seqTags"] = np.array(tags, "S")
        file.attrs["inputPattSize"] = features
    return str(path)


def write_streams(path, tags):
    """The layout of NextGenHDFDataset, with one stream for each parser."""
    with h5py.File(path, "w") as file:
        file["seq_names"] = np.array(tags, h5py.string_dtype())
        for name, parser in (("audio", "feature_sequence"), ("classes", "sparse"), ("parts", "segment_alignment")):
            file.create_group(f"streams/{name}").attrs["parser"] = parser
            file[f"streams/{name}/feature_names"] = np.array(list("vwxyz"), "S")
        for tag in tags:
            random, name = np.random.RandomState(zlib.crc32(tag.encode())), tag.replace("/", "\\")
            length = random.randint(2, 12)
            file[f"streams/audio/data/{name}"] = random.randn(length, 3).astype("float32")
            file[f"streams/classes/data/{name}"] = np.r_[random.randint(1, 5, length // 2), 0].astype("int32")
            file[f"streams/parts/data/{name}"] = random.randint(1, 4, (length // 2, 2)).astype("int32")


def write_files(folder):
    write_streams(folder / "n.h5", [f"n/{i}" for i in range(7)])
    write_streams(folder / "m.h5", [f"m/{i}" for i in range(4)])
    (folder / "joined.txt").write_text("n/3;n/0;m/1\nm/2\nn/5;n/5\nn/1;m/0;m/3;n/6\nn/2;n/4\n")
    (folder / "pieces.py").write_text(repr({f"{name}/{i}": i * 5 % 7 + 1 for name in "nm" for i in range(7)}))
    for name, size in SIZES.items():
        write_file(folder / f"{name}.hdf", [f"{name}{i}" for i in range(size)])
    write_file(folder / "b-backwards.hdf", [f"b{i}" for i in reversed(range(14))], features=3)
    (folder / "some.txt").write_text("b7\nb2\nb9\nb4\nb0\n")
    (folder / "others.txt").write_text("d1\nd8\nd3\nd0\nd5\n")
    (folder / "pairs.pkl").write_bytes(pickle.dumps({"x": ["b3", "b1", "b5"], "y": ["d0", "d4", "d2"]}))
    (folder / "lens.json").write_text(json.dumps({f"b{i}": i * 7 % 5 for i in range(12)}))
    (folder / "files.txt").write_text("# all\n" + "".join(f"{name}.hdf\n" for name in SIZES))


def hdf(*names, **options):
    return {"class": "HDFDataset", "files": [f"{name}.hdf" for name in names], **options}


def streams(**options):
    return {"class": "NextGenHDFDataset", "files": ["n.h5", "m.h5"], "input_stream_name": "audio", **options}


def joined(**options):
    files = {"seq_list_file": "joined.txt", "seq_len_file": "pieces.py"}
    return {"class": "ConcatSeqsDataset", "dataset": streams(), **files, **options}


def meta(x=None, y=None, **options):
    return {
        "class": "MetaDataset",
        "datasets": {"x": x or hdf("b"), "y": y or hdf("b-backwards")},
        "data_map": {"data": ("x", "data"), "classes": ("y", "classes"), "more": ("y", "data")},
        **options,
    }


def combined(x=None, y=None, **options):
    return {
        "class": "CombinedDataset",
        "datasets": {"y": y or hdf("d", seq_ordering="random"), "x": x or hdf("b"), "z": hdf("c")},
        "data_map": {(name, "data"): "data" for name in "xyz"} | {("x", "classes"): "classes"},
        **options,
    }


def jitter(seq, *, epoch, seq_idx, rng, **_):
    seq.data["data"].raw_tensor = (seq.data["data"].raw_tensor * rng.uniform() + epoch + seq_idx).astype("float32")
    return seq


def thin_out(seqs, *, rng, **_):
    yield from (seq for seq in seqs if rng.uniform() < 0.7)


def mapped(inner=None, **options):
    function = {} if "map_seq_stream" in options else {"map_seq": jitter}
    return {
        "class": "PostprocessingDataset",
        "dataset": inner or hdf("b", seq_ordering="random"),
        **function,
        **options,
    }


def multi(inner, **options):
    return {"class": "MultiProcDataset", "dataset": inner, "num_workers": 2, "buffer_size": 2, **options}


def shuffled(files):
    return {"class": "HDFDataset", "files": files, "seq_ordering": "random"}


def mapped_files(files):
    return mapped(shuffled(files))


def distributed(**options):
    files = [f"{name}.hdf" for name in SIZES]
    usual = {"files": files, "get_sub_epoch_dataset": shuffled, "use_worker_proc": False}
    return {"class": "DistributeFilesDataset", **usual, **options}


def specs(laplace_ordering):
    stream = mapped(map_seq_stream=thin_out, estimated_num_seqs=8)
    static = [{"data": np.full((i * 5 % 7 + 1, 2), i, "f"), "classes": np.arange(i % 3, dtype="i")} for i in range(9)]
    dummy = {"input_dim": 3, "output_dim": 4, "num_seqs": 5}
    return {
        "static": {"class": "StaticDataset", "data": static, "input_dim": 2, "seq_ordering": "laplace:3"},
        "12ax": {"class": "Task12AXDataset", "num_seqs": 9, "seq_ordering": "random", "partition_epoch": 2},
        "12ax sorted": {"class": "Task12AXDataset", "num_seqs": 4, "seq_ordering": "sorted", "random_seed_offset": 3},
        "copy": {
            "class": "CopyTaskDataset",
            "nsymbols": 90,
            "minlen": 1,
            "maxlen": 6,
            "minlen_epoch_factor": 0.7,
            "num_seqs": 6,
        },
        "episodic": {"class": "TaskEpisodicCopyDataset", "num_seqs": 5},
        "bases": {"class": "TaskNumberBaseConvertDataset", "input_base": 11, "output_base": 3, "num_seqs": 20},
        "dummy": {"class": "DummyDataset", **dummy, "seq_len": 4, "input_max_value": 7.0, "repeat_epoch": 2},
        "dummy lengths": {"class": "DummyDatasetMultipleSequenceLength", **dummy, "input_shift": 1, "input_scale": 2},
        "dummy keys": {
            "class": "DummyDatasetMultipleDataKeys",
            "output_dim": {"classes": (3, 1), "data": (2, 2)},
            "data_keys": ["classes", "data"],
            "seq_len": {"classes": 2, "data": 4},
            "num_seqs": 3,
        },
        "streams": streams(seq_ordering="laplace:2", partition_epoch=2),
        "joined": joined(seq_ordering="sorted_reverse", remove_in_between_postfix={"classes": 0}),
        "joined repeated": joined(
            seq_ordering="random",
            repeat_in_between_last_frame_up_to_multiple_of={"data": 4},
            epoch_wise_filter={(1, 2): {"max_mean_len": 6}},
        ),
        "joined scaled": joined(pad_narrow_data_to_multiple_of_target_len={"data": ("classes", 2)}, partition_epoch=2),
        "concat": {
            "class": "ConcatDataset",
            "datasets": [hdf("d", seq_ordering="random"), hdf("b", partition_epoch=2)],
        },
        "meta": meta(seq_ordering="sort_bin_shuffle:3", partition_epoch=2, random_seed_offset=5),
        "meta list": meta(seq_list_file="some.txt", seq_ordering="sorted_reverse"),
        "meta lists": meta(y=hdf("d"), seq_list_file={"x": "some.txt", "y": "others.txt"}, seq_ordering="random"),
        "meta pickle": meta(y=hdf("d"), seq_list_file="pairs.pkl", repeat_epoch=2),
        "meta filter": meta(seq_list_filter_file="some.txt", seq_ordering="random"),
        "meta lengths": meta(seq_order_seq_lens_file="lens.json", seq_ordering="laplace:2"),
        "meta control": meta(hdf("b", seq_ordering="random"), seq_order_control_dataset="x", random_seed_offset=9),
        "meta shards": meta(seq_order_control_dataset="x", _num_shards=2, _shard_index=1),
        "meta mapped": meta(mapped(), seq_order_control_dataset="x"),
        "meta mapped other": meta(y=mapped(hdf("b-backwards")), seq_ordering="random"),
        "combined": combined(),
        "combined random": combined(seq_ordering="random", partition_epoch=2, random_seed_offset=2),
        "combined sorted": combined(seq_ordering="sorted", repeat_epoch=2),
        "combined by dataset": combined(seq_ordering="random_dataset", partition_epoch=2),
        "combined samples": combined(sampling_sizes={"x": 5, "y": 2, "z": 6}, seq_ordering="laplace:2"),
        "combined sample": combined(sampling_sizes=3, seq_ordering="random"),
        "combined mapped": combined(mapped(), seq_ordering="random"),
        "interleave": combined(seq_ordering="interleave"),
        "interleave noise": combined(seq_ordering="interleave", interleave_gumbel_scale=0.8),
        "interleave remaining": combined(seq_ordering="interleave", interleave_gumbel_scale="remaining"),
        "interleave stream": combined(stream, seq_ordering="interleave"),
        "combined stream": combined(stream, hdf("d", estimated_num_seqs=9)),
        "combined stream reversed": combined(stream, seq_ordering="reversed"),
        "mapped": mapped(hdf("b", seq_ordering="random", partition_epoch=2), random_seed_offset=4),
        "stream": mapped(map_seq_stream=thin_out, fixed_random_seed=3),
        "stream in workers": mapped(map_seq_stream=thin_out, num_workers=3),
        "laplace stream": mapped(mapped(), map_seq_stream=laplace_ordering(5)),
        "multi": multi(hdf("a", "b"), seq_ordering="laplace:2", partition_epoch=2),
        "multi dedicated": multi(hdf("a", "b", seq_ordering="random", partition_epoch=2), sharding_method="dedicated"),
        "multi mapped": multi(mapped()),
        "multi stream": multi(mapped(map_seq_stream=laplace_ordering(3)), sharding_method="dedicated"),
        "files": distributed(partition_epoch=3, seq_ordering="random", random_seed_offset=1),
        "files listed": distributed(files="files.txt", partition_epoch=6),
        "files in child": distributed(partition_epoch=2, use_worker_proc=True, get_sub_epoch_dataset=mapped_files),
        "files shard": distributed(
            partition_epoch=2, seq_ordering="random", _num_shards=2, _shard_index=1, sharding_fix=True
        ),
    }


def summary(dataset, epochs=3):
    """For each epoch: its number of sequences, and a checksum of their tags and data in order."""
    result = []
    for epoch in range(1, epochs + 1):
        dataset.init_seq_order(epoch=epoch)
        count = checksum = 0
        while dataset.is_less_than_num_seqs(count):
            dataset.load_seqs(count, count + 1)
            checksum = zlib.crc32(dataset.get_tag(count).encode(), checksum)
            for key in sorted(dataset.get_data_keys()):
                array = np.asarray(dataset.get_data(count, key), "float32")
                checksum = zlib.crc32(str(array.shape).encode() + array.tobytes(), checksum)
            count += 1
        result.append((count, checksum))
    return result
