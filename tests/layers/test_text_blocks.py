"""Word vectors from characters, tied embeddings, and ensembles."""

import numpy as np

import tfengine
from tests.made_up import write_words

SPELLED = """
import numpy as np
extern_data = {"data": {"shape": (None, 4), "dim": 9, "sparse": True}}
table = np.random.default_rng(0).normal(size=(31, 3))
options = {"min_length": 2, "max_length": 3, "buckets": 31, "forward_weights_init": table}
network = {"output": {"class": "ngram_embedding", "n_out": 3, "from": "data", **options}}
model, allow_random_model_init = None, True
"""
MEMBERS = """
from tfengine.blocks import *
columns = {
    "data": {"column": "word", "vocab": "characters"},
    "classes": {"column": "phones", "vocab": {"build": "words", "eos_label": "</s>"}},
}
train = {"class": "ManifestDataset", "path": "words.tsv", "columns": columns}
search, size = {"beam_size": 30, "max_length": 1}, {"depth": 1, "width": 8}
lstm = blstm_encoder("embedding", **size) | attention_decoder(width=8, **search)
transformer = transformer_encoder("embedding", **size) | transformer_decoder(**size, **search, tied=True)
members = {"out/a.001": embedding(width=8) | lstm, "out/b.001": embedding(width=8) | transformer}
for member in members.values():
    member["output_beam"]["unit"]["output"]["length_normalization"] = False
batch_size, num_epochs, learning_rate, optimizer = 500, 1, 0.01, {"class": "adam"}
"""


def test_a_word_is_the_scaled_sum_of_its_ngrams(project):
    def vector(word):
        marked, rows = [0, *word, 0], []
        for ngram in (marked[start : start + n] for n in (2, 3) for start in range(len(marked) - n + 1)):
            hashed = 0
            for label in ngram:
                hashed = (hashed + label + 1) * 1103515245 % (2**31 - 1)
            rows.append(hashed % 31)
        return np.random.default_rng(0).normal(size=(31, 3))[rows].sum(0) / np.sqrt(len(rows))

    project.configure(base=SPELLED)
    words = [[3], [1, 2, 8, 4], [5, 5]]
    with tfengine.load("config.py") as model:
        found = model.predict(
            [np.array([word + [0] * (4 - len(word)) for word in part]) for part in (words, words[:1])]
        )
    np.testing.assert_allclose(np.concatenate(found), list(map(vector, [*words, words[0]])), atol=1e-6)


def test_an_ensemble_follows_the_mean_of_its_members_probabilities(project):
    def first_labels():
        with tfengine.load("config.py") as model:
            return {one["text"]: np.exp(one["score"]) for one in model.predict("CAB", details=True)["hypotheses"]}

    write_words("words.tsv")
    alone = []
    for name in "ab":
        project.configure(f"network, model = members['out/{name}.001'], 'out/{name}'", base=MEMBERS)
        project.run("train")
        alone.append(first_labels())
    variables = project.checkpoint("out/b.001")
    assert "output_beam/rec/prob/b" in variables and "output_beam/rec/prob/W" not in variables  # it is tied
    joined = "network, preload_from_files = ensemble(members)\nmodel, allow_random_model_init = None, True"
    project.configure(joined, base=MEMBERS)
    found = first_labels()
    assert len(found) > 2 and found.keys() == alone[0].keys()
    np.testing.assert_allclose(list(found.values()), [(alone[0][text] + alone[1][text]) / 2 for text in found], 1e-4)
