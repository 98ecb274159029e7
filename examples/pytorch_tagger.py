"""Train a small recurrent tagger in PyTorch from tfengine's batches. Its data is generated: nothing is downloaded.

python examples/pytorch_tagger.py
"""

import torch
from torch import nn
from torch.utils.data import DataLoader

from tfengine.data.pytorch import BatchDataset

# An HDF file's path, a list of dicts or a Hugging Face dataset can stand here as well.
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
    train, dev = BatchDataset(TRAIN, batch_size=1000), BatchDataset(DEV, batch_size=5000)
    model = Tagger(train.dataset.get_data_dim("data"), train.dataset.get_data_dim("classes"))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    loader = DataLoader(train, batch_size=None, num_workers=1, persistent_workers=True)
    for epoch in range(1, 5):
        train.set_epoch(epoch)
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(*model(batch)).backward()
            optimizer.step()
        with torch.no_grad():
            right = torch.cat([scores.argmax(1) == labels for scores, labels in map(model, dev)])
        print(f"epoch {epoch}: dev accuracy {right.float().mean():.4f}")


if __name__ == "__main__":
    main()
