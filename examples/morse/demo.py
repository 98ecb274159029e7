"""Train the Morse example from scratch in a temporary folder, then decode some words that it has not seen."""

import sys
import tempfile
from pathlib import Path

from tfengine.cli.main import main

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        arguments = [str(Path(__file__).with_name("config.py")), "++model", f"{folder}/model", *sys.argv[1:]]
        sys.exit(main(["train", *arguments]) or main(["forward", *arguments]))
