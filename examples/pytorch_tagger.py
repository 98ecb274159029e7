"""Train a small recurrent tagger in PyTorch from tfengine's batches. Its data is generated: nothing is downloaded.

python examples/pytorch_tagger.py
torchrun --standalone --nproc-per-node 2 examples/pytorch_tagger.py
"""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from tfengine.data.pytorch import BatchDataset

# An HDF file's path, a list of dicts or a Hugging Face dataset can stand here as well. `get_data_dim` needs the
# number of labels to be declared, which a plain list of dicts does not do. Then give `Tagger` your own number.
TRAIN = {"class": "Task12AXDataset", "num_seqs": 600, "seq_ordering": "laplace:.100"}
DEV = {"class": "Task12AXDataset", "num_seqs": 100, "fixed_random_seed": 1000}


class Tagger(nn.Module):
    def __init__(self, num_features: int, num_classes: int) -> None:
        super().__init__()
        self.recurrent, self.output = nn.GRU(num_features, 32, batch_first=True), nn.Linear(32, num_classes)

    def forward(self, batch: dict[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the logits and labels of all frames that are not padding."""
        scores = self.output(self.recurrent(batch["data"])[0])
        real = torch.arange(scores.shape[1]) < batch["data_seq_lens"][:, None]
        return scores[real], batch["classes"][real].long()


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # more threads only slow so small a model
    if dist.is_torchelastic_launched():
        dist.init_process_group("gloo")
    rank, num_ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    # Each rank gets its own training batches, and all get the same number. Rank 0 reads the whole of dev.
    train, dev = BatchDataset(TRAIN, batch_size=1000 // num_ranks), BatchDataset(DEV, batch_size=5000, num_ranks=1)
    model = Tagger(train.dataset.get_data_dim("data"), train.dataset.get_data_dim("classes"))
    forward = DistributedDataParallel(model) if dist.is_initialized() else model
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    loader = DataLoader(train, batch_size=None, num_workers=1, persistent_workers=True)
    for epoch in range(1, 5):
        train.set_epoch(epoch)
        num_steps = len(loader)
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(*forward(batch)).backward()
            optimizer.step()
        if rank == 0:
            with torch.no_grad():
                right = torch.cat([scores.argmax(1) == labels for scores, labels in map(model, dev)])
            print(f"epoch {epoch}: {num_steps} steps of each rank, dev accuracy {right.float().mean():.4f}")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
