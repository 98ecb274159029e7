"""Keys without a time axis, and labels without a number."""

import numpy as np
import pytest

from tfengine.data import batches, init_dataset

ROWS = [{"data": np.ones(64, "float32"), "classes": row % 10} for row in range(70)]
KEYS = {"data": {"shape": (64,), "dtype": "float32"}, "classes": {"shape": (), "sparse": True, "dim": 10}}
IN_MEMORY = {"class": "SequenceDataset", "data": ROWS, "keys": KEYS}


@pytest.mark.parametrize("kind", ["memory", "manifest", "wrapped"])
def test_a_vector_is_one_frame(tmp_path, caplog, kind):
    path = tmp_path / "rows.jsonl"
    path.write_text(f'{{"x": {[0.5] * 64}}}\n' * 70)
    manifest = {"class": "ManifestDataset", "path": str(path), "columns": {"data": {"column": "x", **KEYS["data"]}}}
    specs = {"memory": IN_MEMORY, "manifest": manifest, "wrapped": {"class": "ConcatDataset", "datasets": [manifest]}}
    found = [batch["data"].shape for batch in batches(specs[kind], batch_size=32, max_seq_length=10)]
    assert found == [(32, 64), (32, 64), (6, 64)] and not caplog.text


def test_an_undeclared_number_of_labels_is_warned_of(caplog):
    assert init_dataset(IN_MEMORY).get_data_dim("classes") == 10 and not caplog.text
    assert init_dataset(ROWS).get_data_dim("classes") == 1
    assert 'does not declare how many labels "classes" has' in caplog.text
