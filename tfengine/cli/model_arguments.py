"""The arguments with which `tfengine init` names a pretrained model."""

import argparse
from typing import Any

from tfengine.cli.arguments import positive
from tfengine.config.overrides import parse_value
from tfengine.errors import UserError

MODEL_FLAGS = ("revision", "task", "language", "option", "lora")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("start from a pretrained model")
    group.add_argument("--from", dest="model", metavar="MODEL", help="its name on the Hugging Face hub, or its folder")
    group.add_argument("--revision", help="a branch, tag or commit on the hub (default: main); the config pins it")
    group.add_argument("--task", help="one of the model's tasks, such as translate (default: that of its own head)")
    group.add_argument("--language", metavar="CODE", help="the spoken language, such as fr")
    group.add_argument(
        "--option", action="append", metavar="NAME=VALUE", help="another option of the model, such as beam_size=4"
    )
    group.add_argument("--lora", type=positive, metavar="RANK", help="train low-rank adapters instead of all weights")


def model_options(options: argparse.Namespace) -> dict[str, Any]:
    """Return the options for `pretrained.load`."""
    found = {name: value for name in ("task", "language") if (value := getattr(options, name))}
    for text in options.option or ():
        name, equals, value = text.partition("=")
        if not (equals and name.isidentifier()) or name in (*found, "name", "revision"):
            raise UserError(f"--option {text}: write NAME=VALUE, for an option that no other flag has set.")
        found[name] = parse_value(name, value)
    return found
