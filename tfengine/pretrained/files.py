"""The files of a model: in a folder, or on the Hugging Face hub at one commit."""

import functools
import json
import logging
import os
import re
from typing import Any

from tfengine.checkpoints.weights.safetensors import Safetensors, shard_names
from tfengine.config.digests import files_checksum
from tfengine.errors import CheckpointError
from tfengine.extras import import_extra
from tfengine.files import SAFETENSORS_NAMES
from tfengine.pretrained.model_config import ModelConfig

log = logging.getLogger(__name__)
CONFIG = "config.json"
_REPOSITORY = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


class _UnreachableError(CheckpointError):
    """The hub gave no answer, and the cache has none."""


class ModelFiles:
    """Finds a model's files by name. Those on the hub are downloaded to its cache, each on first use."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name, self.revision = name, revision
        self.folder = os.path.expanduser(name) if os.path.isdir(os.path.expanduser(name)) else None
        self._paths: dict[str, str | None] = {}
        if self.folder and revision:
            raise CheckpointError(
                f'{name}: is a folder, which has no revisions. Remove "revision", or move the folder.'
            )
        if not self.folder and not _REPOSITORY.fullmatch(name):
            raise CheckpointError(f'{name}: is no folder. Give a folder, or a name on the hub such as "owner/model".')
        config = self.require(CONFIG)
        if not self.folder:
            self.revision = os.path.basename(os.path.dirname(config))  # the commit, for which a branch stands now

    @functools.cached_property
    def config(self) -> ModelConfig:
        return ModelConfig(f"{self.name}: {CONFIG}", self.json(CONFIG))

    def find(self, *names: str) -> str | None:
        """Return the path of the first of these files that the model has, or None."""
        try:
            return self._first(names)
        except _UnreachableError:
            log.warning(f"{self.name}: the hub cannot be reached, so the model is taken to have no {names[0]}")
            self._paths |= dict.fromkeys(names)
            return None

    def require(self, *names: str, remedy: str = "Check the name, or choose another model.") -> str:
        """Return the path of the first of these files that the model has, or raise an error."""
        if path := self._first(names):
            return path
        at_revision = f" at the revision {self.revision}" if self.revision else ""
        raise CheckpointError(f"{self.name}: has no {' or '.join(names)}{at_revision}. {remedy}")

    def json(self, name: str) -> dict[str, Any]:
        """Return the object in a JSON file, or an empty dict if the model has no such file."""
        if not isinstance(content := self.any_json(name) or {}, dict):
            raise CheckpointError(f"{self.name}: {name} holds no JSON object. Download or write it again.")
        return content

    def any_json(self, name: str) -> Any:
        """Return the content of a JSON file, or None if the model has no such file."""
        if not (path := self.find(name)):
            return None
        try:
            with open(path, "rb") as file:
                content = json.load(file)
        except (OSError, ValueError, RecursionError) as error:
            raise CheckpointError(f"{path}: cannot be read as JSON ({error}). Download or write it again.") from None
        return content

    @functools.cached_property
    def weights(self) -> Safetensors:
        """The weights under their stored names."""
        remedy = "Pickled weights such as pytorch_model.bin are never loaded, as they can run code. Convert them."
        path = self.require(*SAFETENSORS_NAMES, remedy=remedy)
        if path.endswith(".json"):
            for shard in shard_names(path):
                self.require(shard, remedy="Its index lists that file. Download it again.")
        return Safetensors(path)

    @functools.cached_property
    def identity(self) -> str:
        """A text that changes with the weights: the name and commit or, for a folder, a checksum of its files."""
        return f"files {files_checksum(self.weights.files)}" if self.folder else f"{self.name}@{self.revision}"

    def _first(self, names: tuple[str, ...]) -> str | None:
        unreachable = None
        for name in names:
            try:
                if name not in self._paths:
                    self._paths[name] = self._locate(name)
            except _UnreachableError as error:  # the cache may have another of the files
                unreachable = unreachable or error
            if path := self._paths.get(name):
                return path
        if unreachable:
            raise unreachable
        return None

    def _locate(self, name: str) -> str | None:
        if self.folder:
            return path if os.path.isfile(path := os.path.join(self.folder, name)) else None
        if self._is_pinned:  # the hub's own look-up in its cache imports an HTTP client, which is slow
            cache = import_extra("huggingface_hub.constants", "pretrained", "a model from the hub").HF_HUB_CACHE
            repository = os.path.join(cache, f"models--{self.name.replace('/', '--')}")
            if os.path.isfile(os.path.join(repository, ".no_exist", str(self.revision), name)):
                return None
            if os.path.isfile(path := os.path.join(repository, "snapshots", str(self.revision), name)):
                return path
        hub = import_extra("huggingface_hub", "pretrained", "a model from the hub")
        errors = import_extra("huggingface_hub.errors", "pretrained", "a model from the hub")
        try:
            return hub.hf_hub_download(self.name, name, revision=self.revision)
        except errors.RemoteEntryNotFoundError:
            return None
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
            raise self._unknown_model() from None
        except Exception as error:  # the HTTP library's errors pass through, and have no common class with the hub's
            status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
            if status == 404 and name != CONFIG:  # a mirror does not say what it has not found
                return None
            if status in (401, 403, 404):
                raise self._unknown_model() from None
            reason = str(error.__cause__ or error).partition("\n")[0][:200]
            raise _UnreachableError(
                f"{self.name}: {name} is not in the cache, and cannot be downloaded ({reason}). "
                "Check the network and HF_HUB_OFFLINE, or give a folder with the model's files."
            ) from None

    @property
    def _is_pinned(self) -> bool:
        return bool(re.fullmatch("[0-9a-f]{40}", self.revision or ""))

    def _unknown_model(self) -> CheckpointError:
        at_revision = f" at the revision {self.revision}" if self.revision else ""
        return CheckpointError(
            f"{self.name}: is no folder, and the hub has no such model{at_revision} that you may read. "
            "Check the name. For a private or gated model, set HF_TOKEN."
        )
