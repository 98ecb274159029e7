"""The workloads as a careful PyTorch user writes them. Prints a line after each epoch.

    python torch_peer.py WORKLOAD EPOCHS [bfloat16] [compile]    in a folder that holds the workloads' HDF files

Batches are padded in memory beforehand, and the LSTMs are not packed, so this is PyTorch at its fastest.
"""

import functools
import sys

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


class Branch(nn.Module):
    """A residual branch as in transformer_parts.py: norm, `inner`, a linear layer, dropout."""

    def __init__(self, width, inner, inner_width=None):
        super().__init__()
        self.norm, self.inner, self.out = nn.LayerNorm(width), inner, nn.Linear(inner_width or width, width)

    def forward(self, x, *more):
        return x + nn.functional.dropout(self.out(self.inner(self.norm(x), *more)), 0.1)


class Heads(nn.Module):
    def __init__(self, width, heads, causal=False):
        super().__init__()
        self.query, self.rest, self.heads, self.causal = (
            nn.Linear(width, width),
            nn.Linear(width, 2 * width),
            heads,
            causal,
        )

    def forward(self, x, valid=None, memory=None):
        parts = (self.query(x), *self.rest(x if memory is None else memory).chunk(2, -1))
        parts = [part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts]
        mask = None if valid is None else valid[:, None, None]
        return (
            nn.functional.scaled_dot_product_attention(*parts, mask, is_causal=self.causal).transpose(1, 2).flatten(2)
        )


def attention(width, heads, causal=False):
    return Branch(width, Heads(width, heads, causal))


def feed_forward(width, activation):
    return Branch(width, nn.Sequential(nn.Linear(width, 4 * width), activation), 4 * width)


def blocks(depth, make):
    return nn.ModuleList(nn.ModuleList(make()) for _ in range(depth))


class Translation(nn.Module):
    def __init__(self):
        super().__init__()
        self.source, self.target, self.places = nn.Embedding(8000, 512), nn.Embedding(8000, 512), torch.randn(64, 512)
        self.encoder = blocks(6, lambda: [attention(512, 8), feed_forward(512, nn.ReLU())])
        self.decoder = blocks(3, lambda: [attention(512, 8, True), attention(512, 8), feed_forward(512, nn.ReLU())])
        self.norm, self.out = nn.LayerNorm(512), nn.Sequential(nn.LayerNorm(512), nn.Linear(512, 8000))

    def forward(self, x, y):
        valid, x = x >= 0, self.source(x.long().clamp(min=0)) + self.places[: x.shape[1]]
        for attend, feed in self.encoder:
            x = feed(attend(x, valid))
        x, y = self.norm(x), self.target(delayed(y)) + self.places[: y.shape[1]]
        for attend, cross, feed in self.decoder:
            y = feed(cross(attend(y), valid, x))
        return self.out(y)


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.symbols, self.places = nn.Embedding(8000, 256), torch.randn(4096, 256)
        branches = [branch for _ in range(6) for branch in (attention(256, 8, True), feed_forward(256, nn.GELU()))]
        self.body = nn.Sequential(*branches, nn.LayerNorm(256), nn.Linear(256, 8000))

    def forward(self, x, y):
        return self.body(self.symbols(x.long()) + self.places[: x.shape[1]])


class Convolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.gated = nn.Sequential(nn.Linear(256, 512), nn.GLU())
        self.rest = nn.Sequential(nn.Conv1d(256, 256, 31, padding=15, groups=256), nn.BatchNorm1d(256), nn.SiLU())

    def forward(self, x):
        return self.rest(self.gated(x).transpose(1, 2)).transpose(1, 2)


class Conformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Conv2d(1, 64, 3, 2, 1), nn.ReLU(), nn.Conv2d(64, 64, 3, 2, 1), nn.ReLU())
        self.projected, self.places, self.out = nn.Linear(1280, 256), torch.randn(300, 256), nn.Linear(256, 501)
        feed = functools.partial(feed_forward, 256, nn.SiLU())
        self.body = blocks(
            6, lambda: [feed(), attention(256, 4), Branch(256, Convolution()), feed(), nn.LayerNorm(256)]
        )

    def forward(self, x, y):
        valid = (x[:, ::4] != -1).any(-1)
        x = self.projected(self.front(x[:, None]).transpose(1, 2).flatten(2)) + self.places[: valid.shape[1]]
        for first, attend, convolve, second, norm in self.body:
            x = norm(second(convolve(attend(first(x), valid))))
        return self.out(x), valid.sum(1)


def cross_entropy(scores, y, smoothing=0.0):
    return nn.functional.cross_entropy(scores.flatten(0, 1), y.flatten(), ignore_index=-1, label_smoothing=smoothing)


def ctc(outputs, y):
    scores, lengths = outputs
    return nn.functional.ctc_loss(
        scores.float().log_softmax(-1).transpose(0, 1), y.clamp(min=0), lengths, (y >= 0).sum(1), 500
    )


def by_length(name, frames):
    return batches(sorted(read(f"noise-{name}.hdf"), key=lambda pair: len(pair[0])), frames, 128)


WORKLOADS = {
    "blstm": (Blstm, cross_entropy, lambda: batches(read("noise-long.hdf"), 3200, 32)),
    "g2p_attention": (Attention, cross_entropy, tenth_of_g2p),
    "g2p_transformer": (Transformer, cross_entropy, tenth_of_g2p),
    "translation": (Translation, lambda scores, y: cross_entropy(scores, y, 0.1), lambda: by_length("sentences", 1500)),
    "language_model": (LanguageModel, cross_entropy, lambda: by_length("texts", 2048)),
    "long_texts": (LanguageModel, cross_entropy, lambda: by_length("long-texts", 4096)),
    "conformer": (Conformer, ctc, lambda: by_length("utterances", 6000)),
}


def main(name, epochs, *flags):
    make_model, loss_of, make_epoch = WORKLOADS[name]
    model, epoch = make_model(), make_epoch()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    forward = torch.compile(model, dynamic=True) if "compile" in flags else model
    for _ in range(int(epochs)):
        for x, y in epoch:
            optimizer.zero_grad()
            with torch.autocast("cpu", enabled="bfloat16" in flags):
                loss = loss_of(forward(x, y), y)
            loss.backward()
            optimizer.step()
        print("round finished", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
