"""A forward callback that prints the wrong spellings, and the share of exact ones."""

import csv
import itertools

from tfengine.checkpoints.vocabularies import read_vocabularies, vocabulary_path


class Accuracy:
    def __init__(self, model_path: str, manifest: str) -> None:
        self.model_path, self.manifest = model_path, manifest
        self.right = 0

    def init(self, *, model):
        self.vocabulary = read_vocabularies(vocabulary_path(self.model_path))["classes"]
        with open(self.manifest, newline="", encoding="utf-8") as file:
            self.texts = {row["path"]: row["text"] for row in csv.DictReader(file)}

    def process_seq(self, *, seq_tag, outputs):
        best, blank = outputs["output"].raw_tensor.argmax(axis=-1), self.vocabulary.num_labels
        text = self.vocabulary.decode(label for label, _ in itertools.groupby(best) if label != blank)
        if text == self.texts[seq_tag]:
            self.right += 1
        else:
            print(f"{seq_tag}: {text}")

    def finish(self):
        print(f"{self.manifest}: {self.right} of {len(self.texts)} exact ({self.right / len(self.texts):.1%})")
