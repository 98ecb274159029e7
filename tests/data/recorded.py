"""What RETURNN 1.20261022.211313 gave for the corpus of `tests.data.hdf_samples.write_standard`."""

# Dataset options, epoch, corpus indices.
ORDERS = [
    ({"seq_ordering": "default"}, 1, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]),
    ({"seq_ordering": "reverse"}, 1, [9, 8, 7, 6, 5, 4, 3, 2, 1, 0]),
    ({"seq_ordering": "sorted"}, 1, [5, 2, 9, 0, 7, 3, 4, 8, 1, 6]),
    ({"seq_ordering": "sorted_reverse"}, 1, [6, 1, 8, 3, 4, 0, 7, 2, 9, 5]),
    ({"seq_ordering": "default_every_n:3"}, 1, [0, 3, 6, 1, 4, 7, 2, 5, 8, 9]),  # RETURNN leaves out the 9
    ({"seq_ordering": "random"}, 1, [2, 9, 6, 4, 0, 3, 1, 7, 8, 5]),
    ({"seq_ordering": "random_sample"}, 1, [5, 8, 9, 5, 0, 0, 1, 7, 6, 9]),
    ({"seq_ordering": "laplace"}, 1, [2, 9, 0, 4, 6, 1, 8, 3, 7, 5]),
    ({"seq_ordering": "laplace:3"}, 1, [2, 9, 6, 4, 3, 0, 5, 7, 8, 1]),
    ({"seq_ordering": "laplace:.3"}, 1, [2, 9, 6, 4, 3, 0, 5, 7, 8, 1]),
    ({"seq_ordering": "sort_bin_shuffle"}, 1, [5, 2, 9, 0, 7, 4, 3, 8, 1, 6]),
    ({"seq_ordering": "sort_bin_shuffle:3"}, 1, [3, 8, 1, 6, 5, 2, 9, 0, 7, 4]),
    ({"seq_ordering": "sort_bin_shuffle_x2:.3"}, 1, [6, 3, 8, 1, 2, 9, 5, 4, 0, 7]),
    ({"seq_ordering": "random"}, 4, [3, 8, 4, 9, 2, 6, 0, 1, 5, 7]),
    ({"seq_ordering": "random:3"}, 4, [4, 1, 5, 0, 7, 2, 3, 6, 9, 8]),
    ({"seq_ordering": "random_sample:2"}, 4, [8, 8, 6, 2, 8, 7, 2, 1, 5, 4]),
    ({"seq_ordering": "laplace:.3:2"}, 4, [5, 4, 1, 0, 7, 2, 9, 3, 8, 6]),
    ({"seq_ordering": "sort_bin_shuffle:3:2"}, 4, [5, 2, 9, 3, 8, 1, 6, 0, 7, 4]),
    ({"seq_ordering": "random", "partition_epoch": 3}, 1, [2, 9, 6, 4]),
    ({"seq_ordering": "random", "partition_epoch": 3}, 5, [7, 2, 3]),
    ({"seq_ordering": "random", "repeat_epoch": 2}, 2, [4, 1, 5, 0, 7, 2, 3, 6, 9, 8, 4, 1, 5, 0, 7, 2, 3, 6, 9, 8]),
    ({"seq_ordering": "random", "fixed_random_seed": 7, "random_seed_offset": 5}, 3, [8, 5, 0, 2, 1, 9, 7, 3, 6, 4]),
    ({"seq_ordering": "random", "random_seed_offset": 16127}, 2, [9, 0, 4, 5, 3, 8, 7, 1, 2, 6]),
    ({"seq_ordering": "random", "partition_epoch": 2, "_num_shards": 2, "_shard_index": 1}, 1, [4, 0, 3]),
]

# Dataset options, batch options, and the batches of epoch 1, each piece as "seq_idx:first frame+frames" of "data".
PLANS = [
    ({}, {"batch_size": 30}, ["0:0+6 1:0+12", "2:0+4 3:0+8 4:0+8", "5:0+2 6:0+14", "7:0+6 8:0+10 9:0+4"]),
    (
        {},
        {"batch_size": 11},
        ["0:0+6", "1:0+12", "2:0+4", "3:0+8", "4:0+8", "5:0+2", "6:0+14", "7:0+6", "8:0+10", "9:0+4"],
    ),
    ({}, {"batch_size": 99, "max_seqs": 4}, ["0:0+6 1:0+12 2:0+4 3:0+8", "4:0+8 5:0+2 6:0+14 7:0+6", "8:0+10 9:0+4"]),
    (
        {},
        {"batch_size": {"words": 18}, "used_data_keys": ["data"]},
        ["0:0+6 1:0+12 2:0+4", "3:0+8 4:0+8 5:0+2", "6:0+14 7:0+6", "8:0+10 9:0+4"],
    ),
    ({}, {"batch_size": 30, "max_seq_length": 8}, ["0:0+6 2:0+4 3:0+8", "4:0+8 5:0+2 7:0+6", "9:0+4"]),
    ({}, {"batch_size": 30, "max_seq_length": -6}, ["0:0+6 2:0+4 5:0+2 7:0+6 9:0+4"]),
    (
        {},
        {"batch_size": 30, "max_seq_length": {"words": 5}, "min_seq_length": 3},
        ["0:0+6 3:0+8 4:0+8", "7:0+6 8:0+10"],
    ),
    (
        {},
        {"batch_size": 99, "max_pad_size": 6},
        ["0:0+6 1:0+12", "2:0+4 3:0+8 4:0+8", "5:0+2", "6:0+14", "7:0+6 8:0+10", "9:0+4"],
    ),
    (
        {},
        {"batch_size": 99, "max_pad_size": 0},
        ["0:0+6", "1:0+12", "2:0+4", "3:0+8 4:0+8", "5:0+2", "6:0+14", "7:0+6", "8:0+10", "9:0+4"],
    ),
    ({}, {"batch_size": 30, "seq_drop": 0.4}, ["1:0+12 2:0+4", "4:0+8 5:0+2", "6:0+14 7:0+6"]),
    (
        {"context_window": 4},
        {"batch_size": 40},
        ["0:-1+9 1:-1+15", "2:-1+7 3:-1+11 4:-1+11", "5:-1+5 6:-1+17", "7:-1+9 8:-1+13 9:-1+7"],
    ),
    (
        {"chunking": "8:5"},
        {"batch_size": 40, "used_data_keys": ["data", "classes"]},
        [
            "0:0+6 0:5+1 1:0+8 1:5+7 1:10+2",
            "2:0+4 3:0+8 3:5+3 4:0+8 4:5+3",
            "5:0+2 6:0+8 6:5+8 6:10+4 7:0+6",
            "7:5+1 8:0+8 8:5+5 9:0+4",
        ],
    ),
    (
        {"chunking": (8, 4), "min_chunk_size": 3},
        {"batch_size": 40, "used_data_keys": ["data", "classes"]},
        [
            "0:0+6 1:0+8 1:4+8 1:8+4 2:0+4",
            "3:0+8 3:4+4 4:0+8 4:4+4 5:0+2",
            "6:0+8 6:4+8 6:8+6 7:0+6 8:0+8",
            "8:4+6 9:0+4",
        ],
    ),
    (
        {"chunking": ({"data": 8, "words": 4}, {"data": 6, "words": 3})},
        {"batch_size": 40, "used_data_keys": ["data", "words"]},
        ["0:0+6 1:0+8 1:6+6 2:0+4 3:0+8", "3:6+2 4:0+8 4:6+2 5:0+2 6:0+8", "6:6+8 6:12+2 7:0+6 8:0+8 8:6+4", "9:0+4"],
    ),
    (
        {"chunking": {"data": 8, "words": 13}},
        {"batch_size": 40, "used_data_keys": ["data"]},
        ["0:0+6 1:0+8 1:8+4", "2:0+4 3:0+8 4:0+8", "5:0+2 6:0+8 6:8+6", "7:0+6 8:0+8 8:8+2", "9:0+4"],
    ),
    (
        {"chunking": "8:6", "chunking_variance": 0.5},
        {"batch_size": 40, "seq_drop": 0.2, "used_data_keys": ["data", "classes"]},
        [
            "0:0+6 0:5+1 1:0+6 1:5+6 1:10+2 3:0+4",
            "3:3+4 4:0+6 4:4+4 5:0+2 6:5+7",
            "6:10+4 7:0+6 7:4+2 8:0+7 8:5+5",
            "9:0+4",
        ],
    ),
    (
        {},
        {"batch_size": 16, "recurrent_net": False},
        ["0:0+6 1:0+10", "1:10+2 2:0+4 3:0+8 4:0+2", "4:2+6 5:0+2 6:0+8", "6:8+6 7:0+6 8:0+4", "8:4+6 9:0+4"],
    ),
    (
        {},
        {"batch_size": 99, "max_seqs": 2, "recurrent_net": False},
        ["0:0+6 1:0+12 2:0+4", "3:0+8 4:0+8 5:0+2", "6:0+14 7:0+6 8:0+10", "9:0+4"],
    ),
]
