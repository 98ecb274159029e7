"""What a search found: as text, in a file, and against the references."""

import gzip
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfengine.data.corpora.spelling import Speller
from tfengine.files import write_atomically


@dataclass(frozen=True)
class SearchResult:
    """The hypotheses of one sequence, the best first. A single one that a layer has decided on has no score."""

    corpus_index: int
    tag: str
    texts: Sequence[str]
    scores: Sequence[float] | None
    input: str | None = None
    """Where that is text. Tags such as "row-0" do not tell one corpus from another."""

    def as_python(self) -> object:
        return self.texts[0] if self.scores is None else list(zip(self.scores, self.texts, strict=True))

    def as_json(self) -> str:
        listed = [{"score": score, "text": text} for score, text in zip(self.scores or (), self.texts, strict=False)]
        fields = {"tag": self.tag, "text": self.texts[0]} | ({"hypotheses": listed} if listed else {})
        return json.dumps(fields | ({} if self.input is None else {"input": self.input}), ensure_ascii=False)


def write_hypotheses(path: str, file_format: str, results: Sequence[SearchResult]) -> None:
    ordered = sorted(results, key=lambda found: found.corpus_index)
    if file_format == "py":
        lines = ["{", *(f"{found.tag!r}: {found.as_python()!r}," for found in ordered), "}"]
    elif file_format == "jsonl":
        lines = [found.as_json() for found in ordered]
    else:  # a line break among the labels would shift all later lines
        lines = [re.sub("[\r\n]", " ", str(found.as_python())) for found in ordered]
    content = "".join(f"{line}\n" for line in lines).encode()
    write_atomically(path, gzip.compress(content) if path.endswith(".gz") else content)


def count_errors(hypothesis: Sequence[int], reference: Sequence[int], speller: Speller) -> dict[str, int]:
    """Start and end labels do not count. An unknown label in the reference stands for a word that no label matches."""
    unknown = speller.vocabulary.unknown_label_id if speller.vocabulary else None
    wanted = [-1 if label == unknown else label for label in speller.tokens(reference)]
    edits = edit_distance(speller.tokens(hypothesis), wanted)
    return {"edits": edits, "tokens": len(wanted), "wrong": int(edits > 0), "sequences": 1}


def edit_distance(hypothesis: Sequence[int], reference: Sequence[int]) -> int:
    places = row = np.arange(len(reference) + 1)
    for label in hypothesis:
        best = np.minimum(row + 1, np.concatenate([row[:1] + 1, row[:-1] + np.not_equal(reference, label)]))
        row = np.minimum.accumulate(best - places) + places  # each insertion costs one more than its left neighbour
    return int(row[-1])
