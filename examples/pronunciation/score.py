"""Print the word and phone error of a search. A word is compared with the nearest of its pronunciations."""

import argparse
import sys
from collections import defaultdict
from pathlib import Path


def edits(found: list[str], wanted: list[str]) -> int:
    row = list(range(len(wanted) + 1))
    for phone in found:
        before, row = row, [row[0] + 1]
        for place, other in enumerate(wanted):
            row.append(min(before[place] + (phone != other), before[place + 1] + 1, row[place] + 1))
    return row[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("references", type=Path, help="such as test.tsv")
    parser.add_argument("hypotheses", type=Path, help="what tfengine search wrote for it, a line for each row")
    options = parser.parse_args()
    for path in (options.references, options.hypotheses):
        if not path.is_file():
            sys.exit(f"{path}: is missing. README.rst has the commands that write it.")
    rows = [line.split("\t") for line in options.references.read_text(encoding="utf-8").splitlines()[1:]]
    lines = options.hypotheses.read_text(encoding="utf-8").splitlines()
    if len(lines) != len(rows):
        sys.exit(f"{options.hypotheses}: has {len(lines)} lines for {len(rows)} rows. Search {options.references}.")
    listed, found = defaultdict(list), {}
    for (word, phones), line in zip(rows, lines, strict=True):
        listed[word].append(phones.split())
        found[word] = line.split()
    nearest = [min((edits(found[word], phones), len(phones)) for phones in listed[word]) for word in listed]
    wrong, (errors, phones) = sum(count > 0 for count, _ in nearest), map(sum, zip(*nearest, strict=True))
    print(f"{len(listed)} words: word error {wrong / len(listed):.2%}, phone error {errors / phones:.2%}")


if __name__ == "__main__":
    main()
