"""Write the hypotheses of a search to a file, and compare them with the references."""

import gzip
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfengine.data.corpora.detokenizer import Detokenizer
from tfengine.files import write_atomically


@dataclass(frozen=True)
class SearchResult:
    """The hypotheses of one sequence, the best first. `scores` is None if there is no beam."""

    corpus_index: int
    tag: str
    texts: Sequence[str]
    scores: Sequence[float] | None
    input: str | None = None
    """The input, if it is text. It identifies the corpus, which tags such as "row-0" do not."""

    def as_python(self) -> object:
        return self.texts[0] if self.scores is None else list(zip(self.scores, self.texts, strict=True))

    def as_json(self) -> str:
        fields: dict[str, object] = {"tag": self.tag, "text": self.texts[0]}
        if self.scores:
            pairs = zip(self.scores, self.texts, strict=False)
            fields["hypotheses"] = [{"score": score, "text": text} for score, text in pairs]
        if self.input is not None:
            fields["input"] = self.input
        return json.dumps(fields, ensure_ascii=False)


def write_hypotheses(path: str, file_format: str, results: Sequence[SearchResult]) -> None:
    """Write the results in corpus order, as "py", "jsonl" or "txt". A path that ends in .gz is compressed."""
    ordered = sorted(results, key=lambda found: found.corpus_index)
    if file_format == "py":
        lines = ["{", *(f"{found.tag!r}: {found.as_python()!r}," for found in ordered), "}"]
    elif file_format == "jsonl":
        lines = [found.as_json() for found in ordered]
    else:  # a line break among the labels would shift all later lines
        lines = [re.sub("[\r\n]", " ", str(found.as_python())) for found in ordered]
    content = "".join(f"{line}\n" for line in lines).encode()
    write_atomically(path, gzip.compress(content) if path.endswith(".gz") else content)


def count_errors(hypothesis: Sequence[int], reference: Sequence[int], detokenizer: Detokenizer) -> dict[str, int]:
    """Return the counts of edits, reference tokens and wrong sequences for one hypothesis.

    Start and end labels are ignored. An unknown label in the reference matches nothing.
    """
    unknown = detokenizer.vocabulary.unknown_label_id if detokenizer.vocabulary else None
    wanted = [-1 if label == unknown else label for label in detokenizer.tokens(reference)]
    edits = edit_distance(detokenizer.tokens(hypothesis), wanted)
    return {"edits": edits, "tokens": len(wanted), "wrong": 1 if edits else 0, "sequences": 1}


def edit_distance(hypothesis: Sequence[int], reference: Sequence[int]) -> int:
    """Return the Levenshtein distance between two label sequences."""
    places = row = np.arange(len(reference) + 1)
    for label in hypothesis:
        best = np.minimum(row + 1, np.concatenate([row[:1] + 1, row[:-1] + np.not_equal(reference, label)]))
        row = np.minimum.accumulate(best - places) + places  # each insertion costs one more than its left neighbour
    return int(row[-1])
