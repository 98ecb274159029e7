"""A CTC model that needs no training: each letter is a square wave of its own amplitude, so all times are known."""

import numpy as np
import soundfile

RATE, TICK = 8000, 80
AMPLITUDES = {" ": 0.002, "a": 0.2, "b": 0.4, "c": 0.8, "<": 0.1}
CONFIG = f"""\
import numpy as np
audio = {{"features": "raw", "sample_rate": {RATE}, "peak_normalization": False}}
vocab = {{"class": "CharacterTargets", "labels": {list(AMPLITUDES)}}}
columns = {{"data": {{"column": "path", "audio": audio}}, "classes": {{"column": "text", "vocab": vocab}}}}
dev = {{"class": "ManifestDataset", "path": "spoken.csv", "columns": columns}}
centres = np.log(np.array([*{list(AMPLITUDES.values())}, 0], "float32") + 1e-4).tolist()
network = {{
    "size": {{"class": "activation", "activation": "abs", "from": "data"}},
    "level": {{"class": "pool", "mode": "avg", "pool_size": ({TICK},), "from": "size"}},
    "copies": {{"class": "copy", "from": ["level"] * len(centres)}},
    "scores": {{"class": "eval", "eval": f"-25 * (tf.math.log(source(0) + 1e-4) - {{centres}})**2", "from": "copies"}},
    "output": {{"class": "activation", "activation": "softmax", "from": "scores", "target": "classes", "loss": "ctc",
               "loss_opts": {{"beam_width": 1}}}},
}}
model, allow_random_model_init = None, True
"""


def speak(text, *, pause=1.0):
    """Return the samples of a text in which "|" is a pause, and each word with its start and end."""
    levels, words = [0.0] * 10, []
    for word in text.split():
        if word == "|":
            levels += [0.0] * round(100 * pause)
            continue
        start = len(levels)
        for letter in word:
            levels += [AMPLITUDES[letter]] * 8 + [0.0] * 2
        words.append((word, start / 100, (len(levels) - 2) / 100))
        levels += [AMPLITUDES[" "]] * 2
    samples = np.repeat(np.array([*levels, *[0.0] * 30], "float32"), TICK)
    return samples * np.resize(np.float32([1, -1]), len(samples)), words


def record(path, text, **options):
    samples, words = speak(text, **options)
    soundfile.write(path, samples, RATE)
    return words


def assert_times(found, expected, tolerance=0.05):
    assert [word["word"] for word in found] == [word for word, _, _ in expected]
    times = [(word["start"], word["end"]) for word in found]
    np.testing.assert_allclose(times, [word[1:] for word in expected], atol=tolerance)
