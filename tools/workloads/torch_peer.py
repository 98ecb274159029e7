"""The workloads as a careful PyTorch user writes them. Prints the seconds of a warm epoch.

    python torch_peer.py WORKLOAD    in a folder that holds the workloads' HDF files

Batches are padded in memory beforehand, and the LSTMs are not packed, so this is PyTorch at its fastest.
"""

import functools
import sys
import time

import h5py
import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence


def read(path):
    with h5py.File(path) as file:
        lengths = file["seqLengths"][...]
        inputs = np.split(file["inputs"][...], np.cumsum(lengths[:, 0])[:-1])
        targets = np.split(file["targets/data/classes"][...].astype("int64"), np.cumsum(lengths[:, 1])[:-1])
    return [(torch.from_numpy(x), torch.from_numpy(y)) for x, y in zip(inputs, targets, strict=True)]


def batches(pairs, frames, most):
    groups, longest = [[]], 0
    for x, y in pairs:
        longest = max(longest, len(x), len(y))
        if len(groups[-1]) == most or longest * (len(groups[-1]) + 1) > frames:
            groups, longest = [*groups, []], max(len(x), len(y))
        groups[-1].append((x, y))
    pad = functools.partial(pad_sequence, batch_first=True, padding_value=-1)
    return [(pad([x for x, _ in group]), pad([y for _, y in group])) for group in groups]


def tenth_of_g2p():
    """One sub-epoch in the workloads' order: bins of 2,000 words, of rising and falling length."""
    pairs = read("g2p-train.hdf")
    chosen = [pairs[i] for i in np.random.default_rng(0).permutation(len(pairs))[: len(pairs) // 10]]
    bins = [chosen[i : i + 2000] for i in range(0, len(chosen), 2000)]
    ordered = [sorted(part, key=lambda pair: len(pair[0]), reverse=i % 2 == 1) for i, part in enumerate(bins)]
    return batches([pair for part in ordered for pair in part], 2000, 128)


def delayed(y):
    return torch.cat([torch.zeros_like(y[:, :1]), y[:, :-1].clamp(min=0)], 1)


class Blstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.out = nn.LSTM(40, 256, 3, batch_first=True, bidirectional=True), nn.Linear(512, 50)

    def forward(self, x, y):
        return self.out(self.lstm(x)[0])


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.letters, self.phones = nn.Embedding(27, 64), nn.Embedding(40, 64)
        self.encoder, self.cell = nn.LSTM(64, 256, batch_first=True, bidirectional=True), nn.LSTMCell(576, 256)
        self.keys, self.query, self.energy = nn.Linear(512, 128), nn.Linear(256, 128), nn.Linear(128, 1, bias=False)
        self.out = nn.Sequential(nn.Linear(768, 256), nn.Tanh(), nn.Linear(256, 40))

    def forward(self, x, y):
        encoded = self.encoder(self.letters(x.long().clamp(min=0)))[0]
        keys, context, state, steps = self.keys(encoded), torch.zeros(len(x), 512), None, []
        for phone in self.phones(delayed(y)).unbind(1):
            state = self.cell(torch.cat([phone, context], 1), state)
            energy = self.energy(torch.tanh(keys + self.query(state[0])[:, None]))[..., 0]
            context = (energy.masked_fill(x < 0, -1e30).softmax(1)[:, None] @ encoded)[:, 0]
            steps.append(torch.cat([state[0], context], 1))
        return self.out(torch.stack(steps, 1))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.letters, self.phones, self.out = nn.Embedding(27, 192), nn.Embedding(40, 192), nn.Linear(192, 40)
        self.places = torch.randn(64, 192)
        self.body = nn.Transformer(192, 4, 3, 3, 768, dropout=0.0, batch_first=True, norm_first=True)
        for name, module in self.body.named_modules():  # the workload drops only each block's output
            if name.endswith(("dropout1", "dropout2", "dropout3")):
                module.p = 0.1

    def forward(self, x, y):
        source = self.letters(x.long().clamp(min=0)) + self.places[: x.shape[1]]
        target = self.phones(delayed(y)) + self.places[: y.shape[1]]
        causal = nn.Transformer.generate_square_subsequent_mask(y.shape[1])
        masks = {"src_key_padding_mask": x < 0, "memory_key_padding_mask": x < 0}
        return self.out(self.body(source, target, tgt_mask=causal, tgt_is_causal=True, **masks))


def main(name):
    model = {"blstm": Blstm, "g2p_attention": Attention, "g2p_transformer": Transformer}[name]()
    epoch = batches(read("noise-long.hdf"), 3200, 32) if name == "blstm" else tenth_of_g2p()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for part in (epoch[:4], epoch):
        began = time.time()
        for x, y in part:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x, y).flatten(0, 1), y.flatten(), ignore_index=-1).backward()
            optimizer.step()
    print(time.time() - began)


main(sys.argv[1])
