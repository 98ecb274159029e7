import subprocess
import sys

# In a process of its own: the loader forks, which is unsafe once another test has started TensorFlow's threads.
SCRIPT = """
import sys
import torch
from torch.utils.data import DataLoader
from tfengine.data import batches
from tfengine.data.pytorch import BatchDataset

rows = [{"data": [[float(i)]] * (i % 5 + 1), "text": str(i)} for i in range(41)]
options = {"max_seqs": 3, "seq_ordering": "random", "num_ranks": 2}
seen = {1: [], 2: []}
for rank, own_workers in ((0, 0), (1, 1)):
    dataset = BatchDataset(rows, rank=rank, num_workers=own_workers, **options)
    next(iter(dataset))  # the loader's workers must not take over what this has started
    loader = DataLoader(dataset, batch_size=None, num_workers=2, persistent_workers=True)
    for epoch in seen:
        dataset.set_epoch(epoch)
        for found, expected in zip(loader, batches(rows, rank=rank, epoch=epoch, **options), strict=True):
            assert torch.equal(found["data"], torch.from_numpy(expected["data"]))
            seen[epoch] += found["text"]
assert sorted(seen[1]) == sorted(seen[2]) == sorted(map(str, range(41)))
assert seen[1] != seen[2]
whole, running = list(dataset), iter(dataset)
next(running)
resumed = BatchDataset(rows, rank=rank, **options)
resumed.load_state_dict(dataset.state_dict())
assert [batch["text"] for batch in resumed] == [batch["text"] for batch in whole[1:]]
assert len(list(resumed)) == len(whole)
assert "tensorflow" not in sys.modules
"""


def test_loader_workers_and_ranks_never_repeat_a_sequence():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
