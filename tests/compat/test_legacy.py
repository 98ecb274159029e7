"""What configs written for RETURNN import and see. The compat cases of tests/conformance compare the numbers."""

import builtins
import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tests.networks import assert_close, softmax
from tfengine.compat.imports import ConfigImports
from tfengine.compat.legacy import functions, transducer, vocabularies
from tfengine.compat.returnn_modules import MODULES, offered_names
from tfengine.config.fingerprint import fingerprint, without_digests
from tfengine.tensor import Dim, Tensor, batch_dim

EVAL = "network['output']['from'] = 'code'\nnetwork['code'] = {'class': 'eval', 'from': 'hidden', 'eval': %s}\n"


def test_a_native_config_loads_no_shim(project):
    project.configure(EVAL % "'tf.tanh(source(0))'" + "import tensorflow as tf\nassert tf.__name__ == 'tensorflow'")
    program = "import sys; from tfengine.cli.main import main; assert not main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", program, "train", "config.py", "++num_epochs", "1"]
    assert "tfengine.compat.legacy" not in subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_every_offered_name_imports_and_all_is_as_it_was_afterwards():
    before = builtins.__import__
    with ConfigImports(None).activate():
        for module in MODULES:
            for name in offered_names(module):
                exec(f"from {module} import {name}")
            exec(f"from {module} import *")
        assert builtins.__import__ is before
    assert not set(MODULES) & set(sys.modules)


def test_tensorflow_1_names_work_without_changing_tensorflow(project):
    Path("helper.py").write_text("import tensorflow as tf\ndef noise(x): return tf.random_uniform(tf.shape(x), 0, 0)")
    code = """
def masked(source):
    import tensorflow as tf
    from helper import noise
    x = source(0)
    return tf.where(tf.is_finite(x[:, 0, 0]), x + noise(x), tf.log(x * 0 + 1))  # a vector chooses rows
"""
    project.run("train")
    project.configure(code + EVAL % "masked")
    project.run("train", "++model", "old/model", "++learning_rate_file", None)
    np.testing.assert_equal(project.checkpoint("old/model.002"), project.checkpoint("out/model.002"))
    assert not hasattr(tf, "log")


def test_tensorflow_2_stays_itself_beside_compat_v1(project):
    project.configure("""
        import tensorflow as tf
        def old():
            from returnn.tf.compat import v1 as tf
            return tf.log
        assert not hasattr(tf, "log") and old()
    """)
    assert project.attempt("check", "config.py").code == 0


def test_a_users_own_module_comes_first(project):
    Path("Util.py").write_text("mine = 1")
    project.configure("from Util import mine")
    assert project.attempt("check", "config.py").code == 0


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ("from TFUtil import where_b", 'Did you mean "where_bc"'),
        ("from TFUtil import OpCodeCompiler", "tf.load_op_library"),
        ("import TFHorovod", "config.rank"),
        ("from returnn.tf.util.basics import dot", 'The nearest that works is "returnn.tf.util.basic"'),
        (EVAL % "'self.network.get_confg()'", 'Did you mean "get_config"'),
        (EVAL % "'source(0, as_data=True).placeholdr'", 'Did you mean "placeholder"'),
        (EVAL % "'safe_lg(source(0))'", 'Did you mean "safe_log"'),
        (EVAL % "'source(1)'", "there is no source(1)"),
        (EVAL % "'tf.contrib.layers.relu(source(0))'", "tf.contrib is no part"),
        ("network['output']['loss'] = 'sprint'", "RASR"),
    ],
)
def test_what_is_unsupported_is_named_with_the_nearest_thing(project, extra, words):
    project.configure(extra)
    assert words in project.error("train")


def test_a_custom_layer_reads_another_layer_and_sets_its_own_lengths(project):
    project.configure("""
        import tensorflow as tf
        from TFNetworkLayer import LayerBase, auto_register_layer_classes
        from TFUtil import Data, get_initializer

        class Halves(LayerBase):
            layer_class, recurrent = "halves", True
            def __init__(self, other, start=0, **kwargs):
                super().__init__(**kwargs)
                x = self.sources[0].output
                weights = self.add_param(tf.get_variable("W", [x.dim, 2], initializer=get_initializer(0.5)))
                self.output.placeholder = (x.placeholder @ weights + other.output.placeholder[..., :2])[:, start::2]
                self.output.size_placeholder = {0: (x.get_sequence_lengths() + 1 - start) // 2}
            @classmethod
            def transform_config_dict(cls, d, network, get_layer):
                d["other"] = get_layer(d["other"])
            @classmethod
            def get_out_data_from_opts(cls, name, **kwargs):
                return Data(name=name, dim=2)

        auto_register_layer_classes(globals().values())
        network = {"output": {"class": "halves", "other": "data", "start": 1, "from": "data"}}
        allow_random_model_init, forward_data = True, "dev"
    """)
    project.run("forward", "++output_file", "out.hdf")
    from tfengine.data import init_dataset

    found, given = (
        {tag: data.read_seq(index)["data"] for index, tag in enumerate(data.get_all_tags())}
        for data in map(init_dataset, ("out.hdf", "data/frames-dev.hdf"))
    )
    for tag, x in given.items():
        assert_close(found[tag], (0.5 * x.sum(1, keepdims=True) + x[:, :2])[1::2])


def test_the_transducer_loss_sums_over_all_paths():
    scores = np.log(np.random.default_rng(0).dirichlet(np.ones(3), (2, 4, 3))).astype("f")
    labels, frames, counts = np.array([[1, 2], [2, 0]]), np.array([4, 2], "i"), np.array([2, 1], "i")
    for row, found in enumerate(transducer.rnnt_loss(tf.constant(scores), labels, frames, counts).numpy()):
        total = 0
        for times in itertools.combinations_with_replacement(range(frames[row]), counts[row]):
            path = [scores[row, time, u, labels[row, u]] for u, time in enumerate(times)]
            path += [scores[row, time, np.sum(np.array(times) <= time), 0] for time in range(frames[row])]
            total += np.exp(sum(path))
        assert_close(found, -np.log(total))


def test_helpers_on_values():
    x = tf.constant([[1, 2, 3], [4, 5, 6]])
    assert tf.gather_nd(x, functions.nd_indices(tf.constant([2, 0]))).numpy().tolist() == [3, 4]
    assert functions.tile_transposed(x[0], 0, 2).numpy().tolist() == [1, 1, 2, 2, 3, 3]
    assert functions.flatten_with_seq_len_mask(x, [1, 2]).numpy().tolist() == [1, 4, 5]
    aligned, lengths = functions.get_rnnt_linear_aligned_output(tf.constant([4, 1]), x, tf.constant([3, 1]), 9)
    assert (aligned.numpy().tolist(), lengths.numpy().tolist()) == (
        [[9, 1, 9, 2, 9, 3, 9], [9, 4, 0, 0, 0, 0, 0]],
        [7, 2],
    )


def test_a_lexicon(tmp_path):
    (tmp_path / "lexicon.xml").write_text(
        "<lexicon><phoneme-inventory><phoneme><symbol>a</symbol></phoneme><phoneme><symbol>b</symbol></phoneme>"
        "</phoneme-inventory><lemma><orth>ab</orth><phon score='0.5'>a b</phon></lemma></lexicon>"
    )
    lexicon = vocabularies.Lexicon(str(tmp_path / "lexicon.xml"))
    assert lexicon.phonemes["b"]["index"] == 1 and lexicon.lemmas["ab"]["phons"] == [{"phon": "a b", "score": 0.5}]


def test_cross_entropy_over_a_dynamic_axis_leaves_out_its_padding():
    time, lengths = Dim(None, name="time"), [2, 3]
    logits, labels = np.random.default_rng(0).uniform(size=(2, 2, 3)).astype("float32")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        given = [
            Tensor("x", dims).with_value(tf.constant(value), {time: tf.constant(lengths)})
            for dims, value in (([batch_dim, time], logits), ([time, batch_dim], labels.T))
        ]
        found = session.run(functions.softmax_cross_entropy_over_size(*given))
    assert_close(found, [-labels[row, :n] @ np.log(softmax(logits[row, :n])) for row, n in enumerate(lengths)])


def test_an_initializer_in_a_network_keeps_the_fingerprint_that_checkpoints_have_stored():
    network = {"own": {"init": functions.get_initializer(0.5)}}
    assert without_digests(fingerprint({"network": network}, {})) == {"network/own/init": "DrawnInitializer"}
