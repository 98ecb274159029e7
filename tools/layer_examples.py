"""The example of each layer and loss class in docs/reference/layers.rst. tests/layers/test_reference.py runs them."""

from typing import Any

from tfengine.tensor import Dim

EXTERN_DATA = {"data": {"dim": 6}, "classes": {"dim": 5, "sparse": True}}
SOURCES: dict[str, dict[str, Any]] = {
    "level": {"class": "reduce", "mode": "mean", "axis": "F", "from": "data"},
    "loud": {"class": "compare", "kind": "greater", "value": 0, "from": "level"},
    "chosen": {"class": "masked_computation", "mask": "loud", "unit": {"class": "copy"}, "from": "data"},
    "strongest": {"class": "reduce", "mode": "argmax", "axis": "T", "from": "level"},
    "weights": {"class": "softmax_over_spatial", "from": "level"},
    "lstm": {"class": "rec", "unit": "lstm", "n_out": 4, "from": "data"},
    "summary": {"class": "reduce", "mode": "mean", "axis": "T", "from": "lstm"},
    "position": {"class": "cast", "dtype": "float32", "from": "strongest"},
    "log_probs": {"class": "linear", "activation": "log_softmax", "n_out": 6, "from": "data"},
    "posteriors": {"class": "fast_bw", "align_target": "ctc", "from": "log_probs"},
    "total": {"class": "reduce", "mode": "sum", "axes": ["B", "T"], "from": "level"},
    "guesses": {"class": "reduce", "mode": "argmax", "axis": "F", "from": "log_probs"},
    "table": {"class": "edit_distance_table", "target": "classes", "blank_idx": 5, "from": "guesses"},
    "grid": {"class": "split_dims", "axis": "F", "dims": (2, 3), "from": "data"},
    "channels": {"class": "split_concatenated_multichannel", "nr_of_channels": 3, "from": "data"},
    "spectra": {"class": "stft", "frame_size": 4, "frame_shift": 2, "from": "level"},
    "cumulative": {"class": "cumsum", "from": "weights"},
    "flat": {"class": "flatten_batch", "from": "data"},
    "chunks": {"class": "time_chunking", "chunk_size": 4, "chunk_step": 2, "from": "data"},
    "windows": {"class": "window", "window_size": 3, "from": "data"},
    "spellings": {"class": "reduce", "mode": "argmax", "axis": "F", "from": "windows"},
    "length": {"class": "length", "from": "data"},
    "one": {"class": "constant", "value": 1, "with_batch_dim": True},
    "sizes": {"class": "stack", "from": ["length", "one"]},
    "count": {"class": "variable", "shape": (), "trainable": False},
    "increment": {"class": "constant", "value": 1.0},
    "logits": {"class": "linear", "n_out": 5, "from": "data:classes"},
    "decoder": {
        "class": "rec",
        "from": [],
        "target": "classes",
        "max_seq_len": 5,
        "unit": {
            "prob": {"class": "softmax", "target": "classes", "from": "prev:output"},
            "output": {"class": "choice", "target": "classes", "beam_size": 2, "initial_output": 0, "from": "prob"},
        },
    },
}
"""Layers that the examples read."""

IN_A_LOOP = ("choice", "choice_get_src_beams", "cum_concat", "rec_unstack")
"""The classes whose example is a layer in the step of "decoder"."""

_LINEAR = {"class": "linear", "n_out": 3, "from": "data"}
LAYERS: dict[str, dict[str, Any]] = {
    "accumulate_mean": {"exp_average": 0.01},
    "activation": {"activation": "leaky_relu", "opts": {"alpha": 0.1}},
    "alternating_real_to_complex": {},
    "batch_median_pooling": {"pool_size": 3, "from": "channels"},
    "batch_norm": {"momentum": 0.1, "masked_time": True},
    "batch_softmax": {},
    "boolean_mask": {"mask": "loud", "dims": ["B", "T"]},
    "cast": {"dtype": "float32", "from": "loud"},
    "choice": SOURCES["decoder"]["unit"]["output"],
    "choice_get_beam_scores": {"from": "extra.search:decoder"},
    "choice_get_src_beams": {"from": "output"},
    "combine": {"kind": "sub", "from": ["data", "level"]},
    "combine_dims": {"axes": ["dim:3", "dim:2"], "from": "grid"},
    "compare": {"kind": "less", "value": 0.5},
    "complex_linear_projection": {"nr_of_filters": 4},
    "complex_to_alternating_real": {"from": "spectra"},
    "concat": {"from": [("data", "F"), ("lstm", "F")]},
    "cond": {"condition": "loud", "true_layer": _LINEAR, "false_layer": {**_LINEAR, "activation": "tanh"}, "from": []},
    "constant": {"value": 1, "with_batch_dim": True, "from": []},
    "conv": {"filter_size": (3,), "strides": 2, "padding": "same", "n_out": 8},
    "copy": {"from": ["data", "lstm"]},
    "ctc_loss": {"logits": "log_probs", "targets": "data:classes", "from": []},
    "cum_concat": {"out_spatial_dim": Dim(None, name="so far"), "from": "prob"},
    "cumsum": {},
    "conv_positional_encoding": {"size": 4, "groups": 2},
    "dct": {"norm": "ortho"},
    "decide": {"from": "extra.search:decoder"},
    "dot": {"reduce": "T", "from": ["data", "lstm"]},
    "dropout": {"dropout": 0.1, "dropout_noise_shape": {"*": None}},
    "edit_distance": {"a": "guesses", "b": "data:classes", "from": []},
    "edit_distance_table": SOURCES["table"],
    "elemwise_prod": {"axes": "F"},
    "eval": {"eval": "source(0) - scale * source(1)", "eval_locals": {"scale": 0.5}, "from": ["data", "level"]},
    "expand_dims": {"axis": "F", "from": "level"},
    "first_t_frames_noise_estimator": {"nr_of_frames": 2},
    "flatten_batch": {},
    "fold": {"mode": "mean", "in_spatial_dim": "T", "window_dim": "dim:3", "from": "windows"},
    "fast_bw": SOURCES["posteriors"],
    "forced_align": {"align_target": "data:classes", "topology": "ctc", "input_type": "log_prob", "from": "log_probs"},
    "gather": {"axis": "T", "position": "strongest"},
    "gather_nd": {"position": "strongest"},
    "gating": {"activation": "identity"},
    "concat_attention": {"base": "data", "base_ctx": "lstm", "from": "summary"},
    "dot_attention": {"base": "data", "base_ctx": "lstm", "energy_factor": 0.5, "from": "summary"},
    "gauss_window_attention": {"base": "data", "window_size": 5, "from": "position"},
    "identity": {},
    "istft": {"frame_size": 4, "frame_shift": 2, "from": "spectra"},
    "math_norm": {"p": 2, "axis": "F"},
    "multichannel_multiresolution_stft_layer": {
        "frame_sizes": [2, 4],
        "fft_sizes": [4, 4],
        "frame_shift": 2,
        "nr_of_channels": 6,
    },
    "multichannel_stft_layer": {"frame_size": 4, "fft_size": 4, "frame_shift": 2, "nr_of_channels": 6},
    "remove": {"symbol": 0, "from": "data:classes"},
    "resize": {"axis": "T", "factor": 2, "kind": "linear"},
    "scaled_grad": {"scale": -1.0},
    "search_sorted": {"sorted_sequence": "cumulative", "values": "data", "from": []},
    "signal_masking": {"signal": "data", "mask": "weights", "from": []},
    "source": {"data_key": "classes", "from": []},
    "split_concatenated_multichannel": {"nr_of_channels": 3},
    "tile_features": {"repetitions": 2},
    "twod_lstm": {"n_out": 3, "pooling": "max", "from": ["lstm", "data"]},
    "generic_attention": {"weights": "weights", "base": "lstm", "from": []},
    "get_last_hidden_state": {"key": "h", "n_out": 4, "from": "lstm"},
    "gradient": {"y": "total", "x": "level", "from": []},
    "get_rec_accumulated": {"sub_layer": "prob", "from": "decoder"},
    "hdf_dump": {"filename": "{dataset_name}.hdf", "dump_per_run": True, "is_output_layer": True},
    "kenlm": {"lm_file": "lm.arpa", "vocab_file": "words.txt", "dense_output": True, "from": "data:classes"},
    "layer_norm": {},
    "length": {},
    "linear": {"activation": "relu", "n_out": 8},
    "loss": {"loss_": "mse", "target_": "data", "from": "log_probs"},
    "ngram_embedding": {"buckets": 50, "n_out": 8, "from": "spellings"},
    "masked_computation": {"mask": "loud", "unit": {"class": "rec", "unit": "gru", "n_out": 4}},
    "mel_filterbank": {"sampling_rate": 8000, "fft_size": 10, "nr_of_filters": 2},
    "merge_dims": {"axes": "static", "from": "grid"},
    "mask_spans": {"share": 0.1, "length": 2},
    "norm": {"axis": "T"},
    "optimal_completions": {"target": "classes", "from": "table"},
    "pad": {"axes": "T", "padding": (2, 0)},
    "pool": {"mode": "max", "pool_size": (2,), "padding": "same"},
    "positional_encoding": {"add_to_input": True},
    "positional_embedding": {"num_positions": 512},
    "rotary_encoding": {"head_size": 2},
    "relative_position_bias": {"num_heads": 2, "num_buckets": 8, "max_distance": 16, "from": []},
    "rms_norm": {},
    "attention": {"num_heads": 2, "keys": "log_probs", "values": "log_probs", "causal": True},
    "postfix_in_time": {"postfix": 0, "from": "data:classes"},
    "prefix_in_time": {"prefix": 0, "from": "data:classes"},
    "global_train_step": {"from": []},
    "rand_int": {"shape": (3,), "maxval": "length", "from": []},
    "random": {"shape": (6,), "distribution": "normal", "stddev": 0.1, "from": []},
    "random_state_init": {"seed": 1, "from": []},
    "range": {"limit": 10, "delta": 2, "from": []},
    "range_from_length": {"from": "length"},
    "range_in_axis": {"axis": "T"},
    "sparse_softmax_cross_entropy_with_logits": {"logits": "logits", "targets": "data:classes", "from": []},
    "train_flag": {"from": []},
    "variable_assign": {"var": "count", "value": "increment", "op": "add", "from": []},
    "variable_read": {"var": "count", "from": []},
    "rec": {"unit": "nativelstm2", "n_out": 4, "direction": -1},
    "print": {"summarize": 3},
    "rec_last_output": {"rec_layer": "decoder", "sub_layer_name": "prob", "from": []},
    "rec_unstack": {"from": "base:lstm"},
    "reduce": {"mode": "max", "axis": "T"},
    "reduce_out": {"mode": "max", "num_pieces": 2},
    "reinterpret_data": {"enforce_batch_major": True, "from": "lstm"},
    "relative_positional_encoding": {"n_out": 4, "clipping": 2},
    "repeat": {"repetitions": 2},
    "rnn_cell": {"unit": "zoneoutlstm", "unit_opts": {"zoneout_factor_cell": 0.1}, "n_out": 4},
    "reshape": {"in_dims": ["dim:2", "dim:3"], "out_dims": ["dim:3", "dim:2"], "from": "grid"},
    "scatter_nd": {
        "position": "data:classes",
        "position_axis": "T",
        "output_dim_via_time_from": "data",
        "from": "strongest",
    },
    "self_attention": {"num_heads": 2, "total_key_dim": 8, "n_out": 8},
    "seq_len_mask": {"mask_value": 0},
    "reverse_sequence": {},
    "shift_axis": {"axis": "T", "amount": 1, "adjust_size_info": False},
    "slice": {"axis": "T", "slice_step": 3},
    "slice_nd": {"start": "strongest", "size": 3},
    "softmax": {"target": "classes"},
    "softmax_over_spatial": {},
    "split": {"num_splits": 2},
    "split_batch_beam": {"from": "extra.search:decoder"},
    "split_batch_time": {"base": "data", "from": "flat"},
    "split_dims": {"axis": "T", "dims": (-1, 2)},
    "squeeze": {"axis": "auto"},
    "stack": {"from": ["data", "level"]},
    "stft": {"frame_size": 4, "frame_shift": 2, "from": "level"},
    "subnetwork": {"subnetwork": {"output": _LINEAR}, "from": "lstm"},
    "swap_axes": {"axis1": "dim:2", "axis2": "dim:3", "from": "grid"},
    "switch": {"condition": "loud", "true_from": "data", "false_from": 0.0, "from": []},
    "synthetic_gradient": {"gradient": "log_probs"},
    "tikhonov_regularization": {"meta_loss_scale": 0.1},
    "tile": {"multiples": {"F": 2}},
    "time_chunking": {"chunk_size": 4, "chunk_step": 2},
    "time_unchunking": {"chunking_layer": "chunks", "from": "chunks"},
    "top_k": {"axis": "F", "k": 2},
    "transpose": {"perm": ["T", "B", "F"]},
    "transposed_conv": {"filter_size": (2,), "n_out": 4},
    "unflatten_batch": {"from": "flat"},
    "unflatten_nd": {"sizes": "sizes", "num_axes": 2},
    "unmask": {"mask": "loud", "from": "chosen"},
    "variable": {"shape": (6,), "init": 1.0, "from": []},
    "weighted_sum": {"axes": "dim:2", "from": "grid"},
    "window": {"window_size": 3},
}

_SOFTMAX = {"class": "softmax", "target": "classes", "from": "data"}
_REBUILD = {"class": "linear", "target": "data", "from": "lstm"}
LOSSES: dict[str, dict[str, Any]] = {
    "as_is": {"class": "activation", "activation": "square", "from": "lstm"},
    "bin_ce": {"class": "linear", "target": "classes", "from": "data"},
    "bleu": {"class": "copy", "target": "classes", "from": "guesses"},
    "ce": {**_SOFTMAX, "loss_opts": {"label_smoothing": 0.1}},
    "ctc": {**_SOFTMAX, "loss_opts": {"beam_width": 1}},
    "deep_clustering": {**_REBUILD, "loss_opts": {"embedding_dimension": 2, "nr_of_sources": 2}},
    "edit_distance": {"class": "decide", "target": "classes", "from": "extra.search:decoder"},
    "expected_loss": {
        "class": "copy",
        "loss_opts": {"loss": {"class": "edit_distance"}, "loss_kind": "error"},
        "from": "extra.search:decoder",
    },
    "generic_ce": {"class": "linear", "activation": "sigmoid", "target": "classes", "from": "data"},
    "l1": _REBUILD,
    "mean_l1": _REBUILD,
    "mse": _REBUILD,
    "search_score": {"class": "decide", "from": "extra.search:decoder"},
    "sampling_loss": {**_SOFTMAX, "use_transposed_weights": True, "loss_opts": {"num_sampled": 2}},
    "triplet_loss": {"class": "reduce", "mode": "mean", "axis": "T", "loss_opts": {"margin": 0.5}, "from": "data"},
    "via_layer": {
        "class": "activation",
        "activation": "softmax",
        "loss_opts": {"align_layer": "posteriors", "loss_wrt_to_act_in": True},
        "from": "log_probs",
    },
}


def example_of(name: str, *, is_loss: bool) -> dict[str, Any]:
    if is_loss:
        return {"class": LOSSES[name]["class"], "loss": name, **LOSSES[name]}
    layer = {"class": name, **LAYERS[name]}
    return layer if "from" in layer else {**layer, "from": "data"}


def path_of(example: dict[str, Any]) -> str:
    """Return where `network_with` puts the example."""
    if example["class"] == "choice":
        return "decoder/output"
    if example["class"] == "choice_get_src_beams":
        return "extra.search:decoder/example"
    return "decoder/example" if example["class"] in IN_A_LOOP else "output"


def network_with(example: dict[str, Any]) -> dict[str, Any]:
    if example["class"] not in IN_A_LOOP:
        return {**SOURCES, "output": example}
    step = SOURCES["decoder"]["unit"] | {"example": example}
    name = "extra.search:decoder" if example["class"] == "choice_get_src_beams" else "decoder"
    if example["class"] != "choice":
        step["used"] = {"class": "copy", "from": "output", "extra_deps": ["example"]}
        name += "/used"
    return {**SOURCES, "decoder": SOURCES["decoder"] | {"unit": step}, "output": {"class": "copy", "from": name}}
