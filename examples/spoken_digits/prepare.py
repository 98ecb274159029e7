"""Write train.csv, dev.csv and test.csv for the recordings of the Free Spoken Digit Dataset."""

import argparse
import csv
import os
import re
import sys
from pathlib import Path

WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def split_of(take: int) -> str:
    """Takes 0 to 4 are the dataset's own test set."""
    return "test" if take < 5 else "dev" if take < 8 else "train"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, help="the folder with files such as 7_jackson_32.wav")
    folder = parser.parse_args().recordings
    splits: dict[str, list[tuple[str, str]]] = {"train": [], "dev": [], "test": []}
    for path in sorted(folder.glob("*.wav")):
        if name := re.fullmatch(r"(\d)_.+_(\d+)", path.stem):
            splits[split_of(int(name[2]))].append((Path(os.path.relpath(path)).as_posix(), WORDS[int(name[1])]))
    if not all(splits.values()):
        sys.exit(f"{folder}: lacks recordings such as 7_jackson_32.wav. Give the dataset's folder 'recordings'.")
    for split, rows in splits.items():
        with open(f"{split}.csv", "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("path", "text"), *rows])
        print(f"{split}.csv: {len(rows)} recordings")


if __name__ == "__main__":
    main()
