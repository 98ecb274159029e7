"""Find the descriptions by which a model reads its inputs, and read a file that is named by its path alike."""

import glob
import os
from typing import Any

from tfengine.checkpoints.stored_inputs import StoredInputs
from tfengine.config.keys.settings import Settings
from tfengine.runtime.datasets.memory_data import is_manifest, layout_of, manifest_of, manifest_on_file


def is_corpus_path(spec: Any) -> bool:
    """Return whether a dataset is given as the path of something else than HDF files, such as a manifest."""
    if not isinstance(spec, str | os.PathLike):
        return False
    found = [spec] if os.path.exists(spec) else glob.glob(os.fspath(spec))
    if not found:
        return False
    import h5py  # most jobs name no file, and start sooner without it

    return not h5py.is_hdf5(found[0])


def dataset_specs(settings: Settings) -> dict[str, Any]:
    """Return the descriptions of the config's datasets by key, with those of unseen data before "train"."""
    data, output = settings.data, settings.output
    named = {"dev": data.dev, "eval": data.eval, **(data.eval_datasets or {})}
    others = {
        key: spec
        for key, spec in {"search_data": output.search_data, "forward_data": output.forward_data}.items()
        if not (isinstance(spec, str) and spec in (*named, "train")) and not is_corpus_path(spec)
    }
    return {key: spec for key, spec in {**named, **others, "train": data.train}.items() if spec}


def input_specs(settings: Settings, stored: StoredInputs | None) -> list[tuple[str, Any]]:
    """Return the names and descriptions of the datasets that tell how to read raw inputs. The first one counts most."""
    specs = list(dataset_specs(settings).items())
    if stored and stored.columns:
        specs.insert(0, ("train", manifest_of(stored)))
    has_only_paths = not settings.data.dataset_names() and all(isinstance(spec, str) for _, spec in specs)
    if has_only_paths and (model := settings.checkpoints.pretrained_model):
        return [("pretrained_model", model.dataset_without_data())]
    return specs


def spec_of_path(path: str, settings: Settings, stored: StoredInputs | None, *, needs_target: bool) -> Any:
    """Return the dict that reads a corpus as the model's manifests are read or, if it has none, the path itself."""
    template = next((spec for _, spec in input_specs(settings, stored) if is_manifest(spec)), None)
    if template is None:
        return path
    target = settings.network.target
    layout = layout_of(template, settings.network, target, stored)
    return manifest_on_file(template, path, layout, optional={target} - {layout.input} if not needs_target else ())
