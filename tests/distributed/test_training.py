import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.pretrained.tiny_models import save_model
from tfengine.checkpoints.learning_rate_file import read_history

# Sequences of 2 to 40 frames, so that the ranks' batches differ much in size.
SEQUENCES = """
import numpy as np

def sequences(count, seed):
    random = np.random.default_rng(seed)
    return {"class": "StaticDataset", "data": [
        {"data": random.standard_normal((n, 3), "float32"), "classes": random.integers(4, size=n, dtype="int32")}
        for n in random.integers(2, 41, count)
    ]}

extern_data = {"data": {"dim": 3}, "classes": {"dim": 4, "sparse": True}}
network = {
    "lstm": {"class": "rec", "n_out": 3, "L2": 0.01, "from": "data"},
    "output": {"class": "softmax", "loss": "ce", "from": "lstm"},
}
batch_size, max_seqs, num_epochs, learning_rate = 1000, 4, 2, 0.01
model, learning_rate_file = "out/model", "out/rates"
"""

# Each rank notes its parameters at the end, and the session calls that train or hold collectives.
SPY = """
import atexit, functools
import tensorflow as tf
from tfengine.runtime.model import Model

@functools.cache
def kinds_behind(*ops):
    seen, pending = set(), list(ops)
    while pending:
        if (op := pending.pop()) not in seen:
            seen.add(op)
            pending += [*(x.op for x in op.inputs), *op.control_inputs]
    return {op.type for op in seen}

def startup_callback(config):
    run, leave, calls = tf.compat.v1.Session.run, Model.close, open(f"calls{config.rank}", "w", buffering=1)

    def noting_run(session, fetches, *rest):
        kinds = kinds_behind(*(getattr(x, "op", x) for x in tf.nest.flatten(fetches)))
        trains, shares = "ResourceApplyGradientDescent" in kinds, kinds & {"PyFunc", "HorovodAllreduce"}
        print("s" * trains + "C" * bool(shares), end="", file=calls, flush=True)
        return run(session, fetches, *rest)

    def noting_close(model, **options):
        np.savez(f"params{config.rank}", **model.parameters())
        leave(model, **options)

    tf.compat.v1.Session.run, Model.close = noting_run, noting_close
"""
ALONE = ("++model", "alone/model", "++learning_rate_file", "alone/rates")


def assert_same_run(project, epoch):
    for name, value in project.checkpoint(f"alone/model.00{epoch}").items():
        np.testing.assert_allclose(project.checkpoint(f"out/model.00{epoch}")[name], value, atol=1e-5, err_msg=name)
    together, alone = read_history("out/rates"), read_history("alone/rates")
    for number in range(1, epoch + 1):
        assert together[number].scores == pytest.approx(alone[number].scores, abs=1e-5)
        assert together[number].learning_rate == alone[number].learning_rate


def assert_ranks_agree():
    np.testing.assert_equal(dict(np.load("params0.npz")), dict(np.load("params1.npz")))


def test_ranks_train_like_one_process_with_larger_batches_and_resume_as_more(project, ranks):
    """The 27 sequences leave a last round with fewer batches than ranks."""
    project.configure(
        """
        train, dev = {**sequences(27, 0), "seq_ordering": "random"}, sequences(11, 1)
        optimizer, gradient_clip_global_norm = {"class": "adam", "epsilon": 1e-3}, 2.0
        learning_rate_control, newbob_relative_error_threshold = "newbob", -0.5
        network["embedding"] = {"class": "linear", "n_out": 8200, "from": "data:classes"}  # goes through shared memory
        network["side"] = {**network["output"], "loss_opts": {"use_normalized_loss": True}, "from": "embedding"}
        """,
        base=SEQUENCES,
    )
    project.run("train", *ALONE, "++max_seqs", 8)
    output = ranks.run(2, "train")
    assert_same_run(project, 2)
    assert output.count("epoch 1 train:") == 1 and "unused" not in output

    project.run("train", *ALONE, "++max_seqs", 6, "++num_epochs", 3)
    ranks.run(3, "train", "++max_seqs", 2, "++num_epochs", 3)
    assert_same_run(project, 3)


@pytest.mark.parametrize("ranks", ["tcp"], indirect=True)
def test_two_ranks_fine_tune_with_lora_and_adamw_like_one(project, ranks):
    keys = """
        network["hidden"] = {"class": "linear", "n_out": 4, "from": "lstm"}
        network["output"]["from"], train, dev = "hidden", sequences(19, 0), sequences(5, 1)
        """
    project.configure(keys, base=SEQUENCES)
    assert project.attempt("config.py", "++task", "initialize_model", "++model", "base").code == 0
    keys = """
        preload_from_files = {"base": {"filename": "base", "init_for_train": True}}
        preload_from_files["base"]["custom_missing_load_func"] = lambda **_: None  # a function cannot be pickled
        lora, optimizer = {"rank": 2, "also_train": "output"}, {"class": "adamw", "weight_decay": 0.5}
        """
    project.configure(keys, base=Path("config.py").read_text())
    project.run("train", *ALONE, "++max_seqs", 8)
    ranks.run(2, "train")
    assert_same_run(project, 2)
    stored = project.checkpoint("out/model.002")
    assert "hidden/W" not in stored and np.abs(stored["hidden/W/lora_right"]).min() > 0


@pytest.mark.parametrize("ranks", ["tcp"], indirect=True)
def test_two_ranks_fine_tune_a_pretrained_model_like_one(project, ranks):
    save_model("bert", "bert", "")
    Path("rows.csv").write_text("text,kind\n" + "".join(f"{'ab' * (n % 5)} {n},{'xyz'[n % 3]}\n" for n in range(19)))
    config = """
        from tfengine import pretrained
        pretrained_model = pretrained.load("bert", task="classifier", dropout=0)
        network, columns = pretrained_model.network(), pretrained_model.columns(data="text", classes="kind")
        train = dev = {"class": "ManifestDataset", "path": "rows.csv", "columns": columns}
        batch_size, max_seqs, num_epochs, learning_rate = 1000, 4, 2, 0.01
        learning_rate_schedule = {"decay": "cosine"}
        optimizer, frozen_layers = {"class": "adamw", "epsilon": 1e-2}, "embedding"
        model, learning_rate_file = "out/model", "out/rates"
        """
    project.configure(config, base="")
    project.run("train", *ALONE, "++max_seqs", 8)
    ranks.run(2, "train")
    assert_same_run(project, 2)


def test_batch_norm_over_all_ranks_is_that_of_one_large_batch(project, ranks):
    """In the last round, one rank has no batch."""
    project.configure(
        """
        train, dev, distributed = sequences(19, 0), sequences(5, 1), {"sync_batch_norm": True}
        network["norm"] = {"class": "batch_norm", "from": "lstm", "momentum": 0.3}
        network["output"] |= {"from": "norm", "loss_opts": {"use_normalized_loss": True}}
        learning_rate = 0.3
        """,
        base=SEQUENCES,
    )
    project.run("train", *ALONE, "++max_seqs", 8)
    ranks.run(2, "train")
    assert_same_run(project, 2)


def test_horovod_keys_average_gradients_and_scale_the_rate(project, ranks):
    project.configure(
        """
        del network["lstm"]["L2"]
        use_horovod, horovod_avg_grad, horovod_scale_lr = True, True, True
        train, momentum, accum_grad_multiple_step = sequences(24, 0), 0.5, 2
        """,
        base=SEQUENCES,
    )
    project.run("train", *ALONE, "++max_seqs", 8)
    ranks.run(2, "train")
    assert_same_run(project, 2)


def test_parameters_are_averaged_at_sync_steps_and_only_then(project, ranks):
    project.configure(
        f"""{SPY}
distributed = {{"reduce_type": "param", "param_sync_step": 10, "sync_on_cpu": True}}
train, max_seqs, num_epochs = sequences(49, 0), 1, 1
""",
        base=SEQUENCES,
    )
    ranks.run(2, "train")
    assert_ranks_agree()
    assert re.fullmatch("C+s{10}Cs{10}Cs{5}C+", Path("calls0").read_text())
    assert re.fullmatch("C+s{10}Cs{10}Cs{4}C+", Path("calls1").read_text())


def test_averaging_after_each_step_of_sgd_is_half_the_summed_update(project, ranks):
    project.configure(
        'train, distributed = sequences(16, 0), {"reduce_type": "param"}\ndel network["lstm"]["L2"]', base=SEQUENCES
    )
    project.run("train", *ALONE, "++max_seqs", 8, "++learning_rate", 0.005)
    ranks.run(2, "train")
    for name, value in project.checkpoint("alone/model.002").items():
        np.testing.assert_allclose(project.checkpoint("out/model.002")[name], value, atol=1e-5)


@pytest.mark.parametrize("reduce_type", ["grad", "param"])
def test_the_epoch_ends_when_all_ranks_are_out_of_data(project, ranks, reduce_type):
    """The ranks have 7 and 4 batches in the first epoch, 3 and 0 in the second."""
    project.configure(
        f"""{SPY}
from tfengine.data import Dataset
from tfengine.tensor import TensorDict

class Uneven(Dataset):
    def describe(self):
        return TensorDict(extern_data)

    def get_total_num_seqs(self):
        return 7

    def read_seq(self, index):
        length = 3 if index < [[7, 4], [3, 0]][self.epoch - 1][config.rank] else 30
        return {{"data": np.full((length, 3), self.seed % 7 + index / 7), "classes": np.zeros(length, int)}}

train, max_seqs, max_seq_length = {{"class": Uneven}}, 1, 10
network["lstm"]["batch_norm"] = True
distributed = {{"reduce_type": "{reduce_type}", "dataset_distribution": "random_seed_offset"}}
distributed |= {{"param_sync_step": 3}} if distributed["reduce_type"] == "param" else {{}}
""",
        base=SEQUENCES,
    )
    ranks.run(2, "train")
    assert [Path(f"calls{rank}").read_text().count("s") for rank in (0, 1)] == [10, 10 if reduce_type == "grad" else 4]
    assert_ranks_agree()


def test_forward_gives_one_complete_output(project, ranks):
    project.configure("eval, max_seqs, allow_random_model_init = sequences(11, 1), 2, True", base=SEQUENCES)
    project.run("forward", "++output_file", "alone.hdf")
    ranks.run(2, "forward", "++output_file", "together.hdf")
    with h5py.File("alone.hdf") as alone, h5py.File("together.hdf") as together:
        assert list(together["seqTags"]) == list(alone["seqTags"]) and len(alone["seqTags"]) == 11
        np.testing.assert_allclose(together["inputs"], alone["inputs"], atol=1e-6)


@pytest.mark.parametrize("ranks", ["tcp"], indirect=True)
def test_four_ranks_with_timed_averaging_and_a_dev_set_that_cannot_be_split(project, ranks):
    """RETURNN's old batch norm moves its statistics from one dev batch to the next. Only rank 0 names a model."""
    project.configure(
        f"""{SPY}
train, dev, max_seqs, num_epochs = sequences(30, 0), sequences(11, 1), 2, 1
network["lstm"]["batch_norm"], batch_invariant = {{"momentum": 1.0}}, False
distributed, model = {{"reduce_type": "param", "param_sync_time_diff": 0.02}}, None if config.rank else model
""",
        base=SEQUENCES,
    )
    ranks.run(4, "train")
    np.testing.assert_equal(dict(np.load("params0.npz")), dict(np.load("params3.npz")))
    project.configure(
        """
        dev, max_seqs = sequences(11, 1), 2
        network["lstm"]["batch_norm"], batch_invariant = {"momentum": 1.0}, False
        """,
        base=SEQUENCES,
    )
    assert f"dev_score {read_history('out/rates')[1].scores['dev_score']:.4f}" in project.run("eval").out


def test_search_gives_the_file_of_one_process(project, ranks):
    shutil.copytree(Path(__file__).parents[1] / "conformance/cases/search-beam-3-nbest", ".", dirs_exist_ok=True)
    options = ("++load", "start", "++load_epoch", 1, "++max_seqs", 2, "++search_output_file")
    errors = re.search(r"token error.*?\|", project.run("search", *options, "one.txt").out)[0]
    assert errors in ranks.run(2, "search", *options, "two.txt")
    assert Path("two.txt").read_text() == Path("one.txt").read_text()
