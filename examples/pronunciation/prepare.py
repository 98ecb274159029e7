"""Write train.tsv, dev.tsv and test.tsv from a pronouncing dictionary that is split into three files."""

import argparse
import sys
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="holds train.txt, dev.txt and test.txt, with lines such as: CAT K AE T"
    )
    folder = parser.parse_args().folder
    for split in ("train", "dev", "test"):
        if not (path := folder / f"{split}.txt").is_file():
            sys.exit(f"{path}: is missing. README.rst says where to get the dictionary.")
        entries = [line.split() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
        rows = [f"{word}\t{' '.join(phones)}\n" for word, *phones in entries]
        Path(f"{split}.tsv").write_text("".join(["word\tphones\n", *rows]), encoding="utf-8")
        print(f"{split}.tsv: {len(rows)} pronunciations")


if __name__ == "__main__":
    main()
