import json
import os
import subprocess
import sys

import numpy as np

from tests.data.datasets.compositions import SIZES, write_files
from tests.data.hdf_samples import unpadded
from tests.waiting import wait_until
from tfengine.data import batches

# In a process of its own: the loader forks, which is unsafe once another test has started TensorFlow's threads.
SCRIPT = """
import sys
import torch
from numpy.testing import assert_raises_regex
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
        assert len(loader) == 7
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

def count(loader):
    before, during = len(loader), [len(loader) for _ in loader]
    assert during == [before] * before, (before, during)
    return before

with BatchDataset(rows, batch_size=10, seq_ordering="random", rank=1, num_ranks=2) as dataset:
    for workers in (0, 2):
        loader, counts = DataLoader(dataset, batch_size=None, num_workers=workers), []
        for epoch in (1, 2, 3, 4):
            dataset.set_epoch(epoch)
            counts.append(count(loader))
        assert len(set(counts)) > 1
        running = iter(dataset)
        next(running), next(running)
        state = dataset.state_dict()
        running.close()
        dataset.load_state_dict(state)
        assert count(loader) == counts[-1] - 2
        dataset.set_epoch(1)
        assert len(loader) == len(list(loader)) == counts[0]
    next(running := iter(dataset))
assert not list(running)

stream = {"class": "PostprocessingDataset", "dataset": rows, "map_seq_stream": lambda seqs, **_: seqs}
loader = DataLoader(BatchDataset(stream, max_seqs=10), batch_size=None)
assert len(list(loader)) == 5
assert_raises_regex(TypeError, "is a stream", len, loader)
assert "tensorflow" not in sys.modules
"""


def test_loaders_have_a_len_and_never_repeat_a_sequence():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


RANK = """
import json, sys
import torch
import torch.distributed as dist
from numpy.testing import assert_raises_regex
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from tfengine.data import batches
from tfengine.data.pytorch import BatchDataset

def train(dataset, workers):
    torch.manual_seed(rank)
    model = DistributedDataParallel(torch.nn.Linear(2, 1))
    optimizer, loader = torch.optim.SGD(model.parameters(), 0.1), DataLoader(dataset, None, num_workers=workers)
    weights = lambda: torch.nn.utils.parameters_to_vector(model.parameters()).tolist()
    record = {"before": weights(), "lens": [], "epochs": []}
    for epoch in (1, 2):
        dataset.set_epoch(epoch)
        record["lens"].append(len(loader))
        record["epochs"].append(steps := [])
        for batch in loader:
            optimizer.zero_grad()
            is_real = torch.arange(batch["data"].shape[1]) < batch["data_seq_lens"][:, None]
            (model(batch["data"][is_real]) - 1).square().mean().backward()
            optimizer.step()
            steps.append(batch["seq_tag"])
    return record | {"after": weights()}

rank = int(sys.argv[1])
files = {"class": "DistributeFilesDataset", "files": "[afe].hdf", "distrib_shard_files": True}
sources = ["b.hdf", files | {"get_sub_epoch_dataset": ",".join, "use_worker_proc": False}]
datasets = [BatchDataset(source, max_seqs=4, seq_ordering="random") for source in sources]
dist.init_process_group("gloo", init_method=f"file://{sys.argv[2]}", rank=rank, world_size=2)
print(json.dumps([train(dataset, workers) for dataset in datasets for workers in (0, 2)]))
assert len(list(batches("b.hdf", num_ranks=1, max_seqs=4))) == 3
assert_raises_regex(ValueError, "would read the same rows", batches, "b.hdf")
dist.barrier()
dist.destroy_process_group()
"""


def replay(weights, epochs, frames):
    """Return the weights of the linear model after SGD on the mean of the ranks' gradients."""
    weights = np.array(weights)
    for step in (step for ranks in epochs for step in zip(*ranks, strict=True)):
        inputs = [np.concatenate([frames[tag] for tag in tags]) for tags in step]
        inputs = [np.c_[rows, np.ones(len(rows))] for rows in inputs]
        weights -= 0.1 * np.mean([2 * (rows @ weights - 1) @ rows / len(rows) for rows in inputs], axis=0)
    return weights


def test_ddp_trains_one_model_on_two_ranks_with_uneven_data(tmp_path):
    """The first corpus has three batches. Of the second, one rank has 15 sequences and the other 10."""
    write_files(tmp_path)
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    commands = [[sys.executable, "-c", RANK, str(rank), tmp_path / "store"] for rank in range(2)]
    jobs = [subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE) for command in commands]
    try:
        wait_until(lambda: any(job.poll() for job in jobs) or all(job.poll() == 0 for job in jobs))
        assert [job.returncode for job in jobs] == [0, 0]
        first, second = (json.loads(job.communicate()[0]) for job in jobs)
    finally:
        for job in jobs:
            job.kill()
    (everything,) = batches(tmp_path / "[abef].hdf", max_seqs=99)
    frames = dict(zip(everything["seq_tag"], unpadded([everything], "data"), strict=True))
    for names, one, other in zip(["b", "b", "aef", "aef"], first, second, strict=True):
        epochs = list(zip(one["epochs"], other["epochs"], strict=True))
        assert one["lens"] == other["lens"] == [len(steps) for steps in one["epochs"]]
        for own, others in epochs:
            assert len(own) == len(others)
            expected = [f"{name}{n}" for name in names for n in range(SIZES[name])]
            assert sorted(tag for tags in own + others for tag in tags) == sorted(expected)
        assert one["after"] == other["after"] != one["before"]
        np.testing.assert_allclose(one["after"], replay(one["before"], epochs, frames), atol=1e-5)
