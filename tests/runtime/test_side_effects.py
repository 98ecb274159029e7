"""What layers do besides giving a value: writing files, keeping a state between batches, checking numbers."""

import h5py
import numpy as np
import pytest

from tests.networks import assert_close
from tfengine.data import init_dataset

DUMP = "network['dump'] = {'class': 'hdf_dump', 'is_output_layer': True, 'from': 'data', %s}"


def contents(path):
    dataset = init_dataset(path)
    return list(zip(dataset.get_all_tags(), map(dataset.read_seq, range(dataset.get_total_num_seqs())), strict=True))


def test_a_dump_holds_each_sequence_of_its_pass(project):
    options = (
        "'filename': 'dumps/{dataset_name}-{epoch}.hdf', 'dump_per_run': True, 'extra': {'classes': 'data:classes'}"
    )
    project.configure(DUMP % options)
    project.run("train")
    assert len(list((project.folder / "dumps").iterdir())) == 4
    given = {tag: {key: seq[key] for key in ("data", "classes")} for tag, seq in contents("data/frames-dev.hdf")}
    np.testing.assert_equal(dict(contents("dumps/dev-2.hdf")), given)


def test_a_dump_of_whole_batches_can_be_cut_into_their_sequences(project):
    options = "'filename': 'batches.hdf', 'dump_whole_batches': True, 'extra': {'again': 'data'}"
    project.configure(DUMP % options + "\nallow_random_model_init = True")
    project.run("eval")
    given, found = {tag: seq["data"] for tag, seq in contents("data/frames-dev.hdf")}, {}
    for tag, batch in contents("batches.hdf"):
        tags, (lengths,) = tag.split("<->"), batch["seq_sizes"].T
        rows = batch["data"].reshape(len(tags), lengths.max(), -1)
        found |= {name: row[:length] for name, row, length in zip(tags, rows, lengths, strict=True)}
        assert batch["seq_tags"].astype(str).tolist() == tags
        assert batch["again_seq_lens"].tolist() == [[length, rows.shape[2]] for length in lengths]
        np.testing.assert_array_equal(batch["again"], rows.ravel())
    np.testing.assert_equal(found, given)


def test_a_dump_runs_in_forward_and_overwrites_nothing(project):
    project.configure(
        DUMP % "'filename': 'seen.hdf'" + "\nallow_random_model_init = forward_override_hdf_output = True"
    )
    project.run("forward", "++forward_data", "dev")
    count = len(contents("data/frames-dev.hdf"))
    assert "seen.hdf exists" in project.error("forward", "++forward_data", "dev")
    assert len(contents("seen.hdf")) == count
    project.configure(
        DUMP % "'filename': 'seen.hdf', 'extend_existing_file': True" + "\nallow_random_model_init = True"
    )
    project.run("eval")
    assert len(contents("seen.hdf")) == 2 * count


@pytest.mark.parametrize(
    "layer",
    [
        {"class": "rec", "unit": "lstm", "n_out": 4},
        {"class": "self_attention", "num_heads": 2, "total_key_dim": 4, "n_out": 4, "attention_left_only": True},
    ],
    ids=lambda layer: layer["class"],
)
def test_a_state_kept_over_the_epoch_joins_the_sequences(project, layer):
    def forward(name, parts, **options):
        project.configure(f"""
            import numpy as np
            frames = np.random.default_rng(0).normal(size=(12, 6)).astype("float32")
            forward_data = [{{"data": part}} for part in np.split(frames, {parts})]
            network = {{"output": {{"class": "rec", "unit": {{"output": {layer | options}}}}}}}
            allow_random_model_init, max_seqs = True, 1
        """)
        project.run("forward", "++output_file", name)
        with h5py.File(name) as file:
            return file["inputs"][...]

    assert_close(forward("parts.hdf", 3, initial_state="keep_over_epoch"), forward("whole.hdf", 1))


@pytest.mark.parametrize("key", ["debug_add_check_numerics_on_output", "debug_add_check_numerics_ops"])
def test_checking_numerics_names_the_first_layer_that_is_not_finite(project, key):
    project.run("train")
    expected = project.checkpoint("out/model.002")
    project.run("train", f"++{key}", True, "++model", "checked/model", "++learning_rate_file", None)
    np.testing.assert_equal(project.checkpoint("checked/model.002"), expected)
    project.configure("network['hidden']['activation'] = 'log'")
    assert 'layer "hidden" failed: the output is not finite' in project.error("eval", f"++{key}", True)
