"""One input of the command, and what the model takes."""

import os
from dataclasses import dataclass
from typing import Literal

from tfengine.data.corpora.audio.recordings import ENDINGS
from tfengine.inference.inference_model import InferenceModel
from tfengine.inference.named_inputs import NamedInput

InputKind = Literal["audio", "text", "arrays"]
FILE_ENDINGS: dict[InputKind, tuple[str, ...]] = {"audio": ENDINGS, "text": (".txt",), "arrays": (".npy",)}
"""The files of a folder that are inputs."""


@dataclass(frozen=True, kw_only=True)
class Input:
    """An input, and how results refer to it."""

    item: NamedInput
    shown: str
    """The text or the path, as it was written."""
    tag: str | None = None
    """The id of a manifest's row."""
    file: str | None = None
    """The path or the name of its file. Parts of one recording have the same."""
    channel: int | None = None
    is_line: bool = False
    """Whether it is a line or a row of texts, whose results have to stay in step with it."""

    @property
    def is_blank(self) -> bool:
        return self.is_line and not self.shown.strip()


def file_input(path: str, item: NamedInput, shown: str | None = None) -> Input:
    return Input(item=item, shown=shown or path, file=os.path.abspath(os.path.expanduser(path)))


def given_keys(trained: InferenceModel) -> list[str]:
    """Return the data keys that each need a value of their own. Others are made from the same text."""
    head = trained.head
    return head.keys[:1] if head.kind == "language model" or trained.inputs.share_a_column(head.keys) else head.keys


def kind_of(trained: InferenceModel, key: str) -> InputKind:
    raw = trained.inputs.raw.get(key)
    if raw and raw.features:
        return "audio"
    return "text" if trained.inputs.extern_data[key].sparse else "arrays"
