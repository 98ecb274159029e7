"""Small generated corpora, and the options for which recorded.json holds RETURNN's results.

The paths in SPECS are relative to the folder that `write_corpora` fills.
"""

import collections
import gzip
import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import soundfile

WORDS = ["one", "two", "three", "seven", "nine"]
TEXTS = [" ".join(WORDS[(3 * i + j * j) % 5] for j in range(1 + i * 7 % 4)) for i in range(10)]
CODES = ["n e</w>", "v e", "e ve", "t h", "s eve", "o ne</w>", "r e", "th re", "seve n</w>", "t w", "e e</w>"]
PIECES = ["</s>", "UNK", "one", "ne", "e", "o", "n", "s@@", "eve@@", "th@@", "re@@", "tw@@", "i@@", "n@@", "e@@", "$x"]
LINES = [
    "one two",
    "two  (three)   [noise] one",
    "",
    "uh seven [a [b] c]d nine",
    "  nine nine nine  ",
    "kitten x[Noise] two",
    "One {two} [open one",
    "three",
    "seven ] één",
    "one $x { two three } seven $ eeee e",
]


def sound(number, seconds=0.3, rate=8000):
    """A gliding tone and a little noise."""
    time = np.arange(round(seconds * rate)) / rate
    tone = np.sin(2 * np.pi * (200 + 90 * number) * time * (1 + time)) * (0.3 + 0.2 * np.sin(9 * time))
    return tone + 0.01 * np.random.RandomState(number).standard_normal(len(time))


def encoded(samples, rate=8000, format="WAV"):
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, rate, format=format)
    return buffer.getvalue()


def seconds_of(number):
    return 0.15 + 0.03 * (number * 7 % 10)


def write_corpora(folder: Path):
    def write(name, content):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = content.encode() if isinstance(content, str) else content
        (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)

    def write_lines(name, lines):
        write(name, "".join(f"{line}\n" for line in lines))

    def write_zip(name, files):
        with zipfile.ZipFile(folder / name, "w") as archive:
            for member, content in files.items():
                archive.writestr(member, content)

    def listing(numbers, **more):
        entries = [{"text": TEXTS[i], "duration": seconds_of(i), "file": f"{i}.wav"} for i in numbers]
        return repr([{**entry, **{k: f"{v}/{entry['file']}" for k, v in more.items()}} for entry in entries])

    clips = {f"{i}.wav": encoded(sound(i, seconds_of(i))) for i in range(10)}
    inside = {f"clips/{name}": content for name, content in clips.items()}
    for name, content in {**inside, "clips.txt": listing(range(10))}.items():
        write(name, content)
    write_zip("clips.zip", {**inside, "clips.txt": listing(range(10))})
    write_zip("flat.zip", {**clips, "inner.txt": listing(range(4), seq_name="flat")})
    write("clips.txt.gz", listing([7, 2, 5], seq_name="outside"))
    odd = {"odd/0.wav": encoded(sound(1, 0.2, 22050), 22050), "odd.txt": listing([0])}
    write_zip("odd.zip", odd)
    stereo = {"stereo/0.wav": encoded(np.stack([sound(1, 0.02), sound(2, 0.02)], 1)), "stereo.txt": listing([0])}
    write_zip("stereo.zip", stereo)
    write_lines("segments.txt", ["8.wav", "1.wav", "3.wav"])
    write_lines("means.txt", [-1.5, 0.25, 2, 3e-1])
    write_lines("train.csv", ["path,text", *(f"clips/{i}.wav,{text}" for i, text in enumerate(TEXTS))])

    for subset, numbers in {"train-clean-100": range(6), "train-other-500": range(6, 10), "dev-clean": [1]}.items():
        files = collections.defaultdict(bytes)
        for i in numbers:
            speaker = (103, 19)[i % 2]
            stem = f"LibriSpeech/{subset}/{speaker}/7/{speaker}-7"
            files[f"{stem}.trans.txt"] += f"{speaker}-7-{i:04d} {TEXTS[i].upper()}\n".encode()
            files[f"{stem}-{i:04d}.flac"] = encoded(sound(i, seconds_of(i)), format="FLAC")
            files[f"{stem}-{i:04d}.flac.ogg"] = encoded(sound(i, seconds_of(i)), format="OGG")
        write_zip(f"{subset}.zip", files)
        for name, content in files.items():
            write(name, content)

    words = ["</s>", "UNK", *WORDS[:4], "[NOISE]", "<s>"]
    write_lines("words.txt", words)
    write_lines("numbered.txt", [f"{word} {index}" for index, word in sorted(enumerate(words), key=lambda x: x[1])])
    write("words.pkl", pickle.dumps(collections.OrderedDict((word, i) for i, word in enumerate(words)), 2))
    write_lines("characters.txt", ["[END]", "@", " ", *"ehinorstvw", "[NOISE]", "#", "[START]"])
    write("pieces.txt.gz", repr({piece: index for index, piece in enumerate(PIECES)}))
    write_lines("codes-2.txt", ["#version: 0.2", *CODES])
    write_lines("codes-1.txt", ["n e", "v e", "e ve", "ne </w>", "o ne</w>", "t h", "e e", "s eve", "e </w>", "t w"])
    write("special.txt", '{"unknown_label": "<s>", "eos_label": 0}')
    write("replace.json", '{"kitten": "two [noise]", // a comment\n"uh": "", "w": "vv"}')
    write_lines("lines.txt", LINES)
    write_lines("lines.txt.gz", [*LINES, "  ", "two"])
    write_lines("texts.txt", TEXTS)
    write_lines("tags.txt", [f"text/{i}" for i in range(10)])
    segments = "".join(f"<segment><orth>\n {text} </orth></segment>" for text in TEXTS[:4])
    write("bliss.xml", f'<?xml version="1.0"?>\n<corpus><recording>{segments}</recording></corpus>\n')
    write_lines("mt/source.train.gz", TEXTS)
    write_lines("mt/target.train", ["" if i == 4 else text.replace("two", "two two") for i, text in enumerate(TEXTS)])
    write("mt/source.vocab.pkl", pickle.dumps({word: i for i, word in enumerate(["</s>", *WORDS])}))
    write("mt/target.vocab.pkl", pickle.dumps({word: i for i, word in enumerate(["UNK", "</s>", *WORDS[1:4]])}))


def shifted(audio, sample_rate, random_state):
    return audio[sample_rate // 20 :]


def every_other(features, seq_name):
    return features[::2]


def block_energy(audio, sample_rate, window_len, step_len, num_feature_filters, random_state, power):
    step = int(step_len * sample_rate)
    return np.abs(audio[: len(audio) // step * step].reshape(-1, num_feature_filters, step // 2)).mean(2) ** power


OGG = {"class": "OggZipDataset", "path": "clips.zip", "audio": None, "targets": {"vocab_file": "words.txt"}}
BPE = {"bpe_file": "codes-2.txt", "vocab_file": "pieces.txt.gz", "seq_postfix": [0]}
LIBRI = {"class": "LibriSpeechCorpus", "path": "LibriSpeech", "prefix": "train", "audio": {"features": "raw"}}
LIBRI_BPE = {**LIBRI, "bpe": BPE, "orth_post_process": "lowercase", "seq_ordering": "laplace:2"}
LM = {"class": "LmDataset", "corpus_file": "lines.txt", "seq_ordering": "laplace:2"}
LM_WORDS = {**LM, "word_based": True, "seq_end_symbol": "</s>", "unknown_symbol": "UNK"}
LM_LENIENT = {**LM_WORDS, "orth_symbols_map_file": "numbered.txt", "auto_replace_unknown_symbol": True}
LM_CHARS = {**LM, "orth_symbols_file": "characters.txt", "auto_replace_unknown_symbol": True, "unknown_symbol": "@"}
MT = {"class": "TranslationDataset", "path": "mt", "file_postfix": "train", "unknown_label": {"classes": "UNK"}}


def features(kind, path="clips.zip", count=4, **more):
    audio = {"features": kind, "num_feature_filters": count, **more}
    return {**OGG, "path": path, "targets": None, "audio": audio, "fixed_random_subset": 1}


SPECS = {
    "mfcc": features("mfcc", count=13),
    "mfcc-options": features("mfcc", feature_options={"n_mels": 20, "fmin": 60, "fmax": 3500, "center": False}),
    "mfcc-odd-window": features("mfcc", "odd.zip", window_len=0.025, step_len=0.0125),
    "log-mel": features("log_mel_filterbank", count=80, norm_mean="per_seq", norm_std_dev="per_seq"),
    "log-mel-deltas": features("log_mel_filterbank", with_delta=2, join_frames=4, norm_mean=-2.0, norm_std_dev=3),
    "log-mel-statistics": features("log_mel_filterbank", norm_mean="means.txt", norm_std_dev="means.txt"),
    "log-log-mel": features("log_log_mel_filterbank", preemphasis=0.97, peak_normalization=False),
    "db-mel": features("db_mel_filterbank", "odd.zip", feature_options={"fmin": 1200, "min_amp": 1e-4}),
    "spectrogram": features("linear_spectrogram", count=128),
    "raw-stereo": features("raw", "stereo.zip", count=1, num_channels=2, join_frames=3, preemphasis=None),
    "functions": features("mfcc", pre_process=shifted, post_process=every_other),
    "own-features": features(block_energy, count=2, feature_options={"power": 2}),
    "zip-laplace": {**OGG, "seq_ordering": "laplace:.3", "partition_epoch": 2},
    "zip-folder": {**OGG, "path": "./clips", "audio": {"features": "raw"}, "segment_file": "segments.txt"},
    "zip-outside-list": {**OGG, "path": ["clips.zip", "clips.txt.gz"], "audio": {"features": "raw"}},
    "zip-flat": {
        **features("raw", "flat.zip", 1),
        **{"content_name": "inner", "zip_audio_files_have_name_as_prefix": False, "fixed_random_subset": None},
    },
    "zip-subset": {**OGG, "fixed_random_subset": 0.55, "fixed_random_subset_seed": 3, "seq_ordering": "sorted"},
    "zip-curriculum": {
        **OGG,
        "seq_ordering": "random",
        "epoch_wise_filter": {(1, 2): {"max_mean_len": 21}, (2, 2): {"max_mean_len": 17}, (3, None): {}},
    },
    "zip-cleaners": {**OGG, "targets_post_process": ["get_replace('one', 'TWO,')", "get_remove_chars(','), lowercase"]},
    "zip-bytes": {**OGG, "targets": {"class": "Utf8ByteTargets", "seq_postfix": [0]}},
    "zip-special": {**OGG, "targets": {"vocab_file": "words.pkl", "special_symbols_via_file": "special.txt"}},
    "libri": {**LIBRI_BPE, "partition_epoch": 2},
    "libri-zip": {**LIBRI_BPE, "path": ".", "use_zip": True, "fixed_random_subset": 7, "fixed_random_seed": 5},
    "libri-chars": {
        **{**LIBRI, "prefix": "dev", "targets": "chars", "chars": {"vocab_file": "characters.txt"}},
        **{"orth_post_process": "basic_cleaners", "seq_tag_format": "%(speaker)i/%(seq)i"},
    },
    "libri-curriculum": {
        **LIBRI_BPE,
        "epoch_wise_filter": {
            (1, 1): {"max_mean_len": 5},
            (2, 2): {"max_mean_len": 75, "subdirs": ["train-clean-100"]},
            (3, -1): {"max_mean_len": 7, "use_new_filter": True},
        },
    },
    "lm-words": {**LM_LENIENT, "orth_replace_map_file": "replace.json", "skip_empty_lines": False},
    "lm-files": {**LM_LENIENT, "corpus_file": ["lines.txt.gz", "bliss.xml"], "tag_prefix": "x", "partition_epoch": 3},
    "lm-drop-unknown": {**LM_LENIENT, "unknown_symbol": None, "seq_end_symbol": None},
    "lm-parse-options": {
        **LM_LENIENT,
        "parse_orth_opts": {"prefix": ["<s>"], "remove_chars": "", "collapse_spaces": False, "upper_case_special": 0},
    },
    "lm-no-brackets": {**LM_LENIENT, "parse_orth_opts": {"square_brackets_for_specials": False}},
    "lm-characters": {**LM_CHARS, "add_delayed_seq_data": True, "orth_post_process": "lowercase"},
    "lm-word-end": {**LM_CHARS, "word_end_symbol": "#", "orth_replace_map_file": "replace.json"},
    "lm-bpe": {**LM, "orth_vocab": BPE},
    "lm-old-bpe": {**LM, "orth_vocab": {**BPE, "bpe_file": "codes-1.txt"}},
    "lm-tags": {**LM_LENIENT, "corpus_file": "texts.txt", "seq_list_file": "tags.txt", "seq_ordering": "random"},
    "translation": {**MT, "source_postfix": " </s>", "seq_ordering": "sort_bin_shuffle:3", "partition_epoch": 2},
    "translation-source": {**MT, "source_only": True, "seq_ordering": "sorted_reverse"},
}


def summary(dataset, most=24):
    """The tags of three epochs, and each sequence's labels or some of its features. It works on RETURNN's too."""
    orders, seqs = [], {}
    for epoch in (1, 2, 3):
        dataset.init_seq_order(epoch=epoch)
        orders.append([])
        while dataset.is_less_than_num_seqs(seq_idx := len(orders[-1])):
            dataset.load_seqs(seq_idx, seq_idx + 1)
            orders[-1].append(tag := dataset.get_tag(seq_idx))
            for key in {"data", "classes", "delayed"} & set(dataset.get_data_keys()):
                values = dataset.get_data(seq_idx, key)
                if values.dtype.kind == "f":
                    count = min(3, most) if values.shape[-1] == 1 and most < 99 else most
                    spread = np.linspace(0, values.size - 1, min(count, values.size)).astype(int)
                    values = [*values.shape, *(float(f"{value:.6g}") for value in values.flat[spread])]
                seqs[f"{tag} {key}"] = values if isinstance(values, list) else values.tolist()
    return {"orders": [" ".join(order) for order in orders], "seqs": dict(sorted(seqs.items()))}


def read_epoch(dataset, epoch=1):
    """Each sequence's arrays by tag, in order, as the provider delivers them."""
    from tfengine.data import FeedDictDataProvider

    dataset.init_seq_order(epoch=epoch)
    batches, seqs = dataset.generate_batches(recurrent_net=True, batch_size=0, max_seqs=3), {}
    for batch in FeedDictDataProvider(dataset=dataset, batches=batches, extern_data=dataset.describe()):
        for row, tag in enumerate(batch["seq_tag"]):
            seqs[tag] = {key: batch[key][row] for key in dataset.get_data_keys()}
            seqs[tag] |= {k: x[: batch[f"{k}_seq_lens"][row]] for k, x in seqs[tag].items() if f"{k}_seq_lens" in batch}
    return seqs


def as_lists(dataset):
    seqs = read_epoch(dataset)
    return [(tag, {key: np.asarray(values).tolist() for key, values in seq.items()}) for tag, seq in seqs.items()]


def saved_otherwise(text):
    """A text file's bytes, as other systems and editors save it."""
    return {
        "mark": text.encode("utf-8-sig"),
        "crlf": text.replace("\n", "\r\n").encode(),
        "cr": text.replace("\n", "\r").encode(),
        "utf-16": text.replace("\n", "\r\n").encode("utf-16"),
        "no-last-break": text.rstrip("\n").encode(),
        "empty-rows": ("\n" + text.replace("\n", "\n\n")).encode(),
        "spaces-only": (text + " \t \n").encode(),
        "gzip": gzip.compress(text.encode("utf-8-sig")),
    }
