"""The workload blstm as a careful PyTorch user writes it. Prints the seconds of a warm epoch.

Batches are in memory beforehand, and the LSTM is not packed, so this is PyTorch at its fastest.
"""

import time

import h5py
import torch
from torch import nn

with h5py.File("noise-long.hdf") as file:
    inputs = torch.from_numpy(file["inputs"][...]).reshape(-1, 32, 100, 40)
    targets = torch.from_numpy(file["targets/data/classes"][...]).long().reshape(-1, 32 * 100)

lstm, output = nn.LSTM(40, 256, 3, batch_first=True, bidirectional=True), nn.Linear(512, 50)
optimizer = torch.optim.Adam([*lstm.parameters(), *output.parameters()], fused=True)
for steps in (4, len(inputs)):
    began = time.time()
    for x, y in zip(inputs[:steps], targets[:steps], strict=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(output(lstm(x)[0]).flatten(0, 1), y).backward()
        optimizer.step()
print(time.time() - began)
