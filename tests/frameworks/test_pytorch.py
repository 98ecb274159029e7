import json
import subprocess
import sys

from tests.data.datasets.compositions import SIZES, write_files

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


RANK = """
import json, sys
import torch.distributed as dist
from torch.utils.data import DataLoader
from tfengine.data import batches
from tfengine.data.pytorch import BatchDataset

files = {"class": "DistributeFilesDataset", "files": ["a.hdf", "f.hdf", "e.hdf"], "distrib_shard_files": True}
sources = ["b.hdf", files | {"get_sub_epoch_dataset": ",".join, "use_worker_proc": False}]
datasets = [BatchDataset(source, max_seqs=4) for source in sources]
dist.init_process_group("gloo", init_method=f"file://{sys.argv[2]}", rank=int(sys.argv[1]), world_size=2)
found = [[batch["seq_tag"] for batch in DataLoader(dataset, batch_size=None, num_workers=1)] for dataset in datasets]
assert len(list(batches("b.hdf", num_ranks=1, max_seqs=4))) == 3
try:
    batches("b.hdf")
except ValueError as error:
    print(json.dumps([str(error), *found]))
dist.destroy_process_group()
"""


def test_under_torch_distributed_ranks_share_the_rows_in_equal_steps(tmp_path):
    write_files(tmp_path)
    commands = [[sys.executable, "-c", RANK, str(rank), tmp_path / "store"] for rank in range(2)]
    jobs = [subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) for command in commands]
    try:
        (refusal, *first), (_, *second) = (json.loads(job.communicate(timeout=300)[0]) for job in jobs)
    finally:
        for job in jobs:
            job.kill()
    assert "would read the same rows" in refusal
    for names, one, other in zip(["b", "aef"], first, second, strict=True):
        assert len(one) == len(other)
        expected = [f"{name}{n}" for name in names for n in range(SIZES[name])]
        assert sorted(tag for tags in one + other for tag in tags) == sorted(expected)
