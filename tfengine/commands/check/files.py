"""Hold a config against its data and its checkpoints, where those exist."""

from collections.abc import Collection

from tfengine.checkpoints.names import Start
from tfengine.checkpoints.weights.formats import expected_weights, find_weights, open_weights
from tfengine.checkpoints.weights.loading import match_variables
from tfengine.checkpoints.weights.source import Shapes
from tfengine.commands.check.keys import Notebook
from tfengine.config.keys.pretrained import Pretrained
from tfengine.config.keys.settings import Settings
from tfengine.errors import CheckpointError, DataError, UserError, suggest
from tfengine.network.plan.planning import NetworkPlan
from tfengine.runtime.datasets.config_datasets import Datasets
from tfengine.runtime.weights.start_values import active_preloads, load_on_init_sources, shapes_of
from tfengine.tensor import Tensor, TensorDict


def described_datasets(settings: Settings, datasets: Datasets, notebook: Notebook) -> dict[str, TensorDict]:
    """By name, what each dataset says of itself."""
    data, output = settings.data, settings.output
    specs = {name: name for name in data.dataset_names()}
    others = {"search_data": output.search_data, "forward_data": output.forward_data}
    specs |= {key: spec for key, spec in others.items() if not isinstance(spec, str) or spec not in ("eval", *specs)}
    described = {}
    try:
        for name, spec in specs.items():
            with notebook.noting("eval_datasets" if name in (data.eval_datasets or {}) else name):
                try:
                    described[name] = TensorDict(
                        datasets.for_reading(name, spec, has_targets=name not in others).describe()
                    )
                except (UserError, OSError) as error:
                    if not _is_about_a_missing_file(error):
                        raise
                    notebook.report.notes.append(f'dataset "{name}" was not compared: {error}')
    finally:
        datasets.close()
    return described


def _is_about_a_missing_file(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, FileNotFoundError) or _is_about_a_missing_file(error.__context__))


def compare_data(name: str, found: TensorDict, plan: NetworkPlan, needed: Collection[str], notebook: Notebook) -> None:
    faults = len(notebook.report.faults)
    for key, declared in plan.extern_data.items():
        if key in found and (problem := _difference(declared, found[key])):
            message = f'dataset "{name}", key "{key}": has {problem}, but extern_data says {declared.describe()}.'
            notebook.note(
                DataError(f"{message} Correct one of them."),
                "extern_data" if plan.settings.extern_data else "num_outputs",
            )
        elif key not in found and key in needed:
            notebook.note(
                DataError(f'dataset "{name}": has no key "{key}", which the network reads. {suggest(key, found)}'), name
            )
    if len(notebook.report.faults) == faults:
        notebook.report.notes.append(f'dataset "{name}" fits extern_data')


def _difference(declared: Tensor, found: Tensor) -> str | None:
    """Many datasets cannot tell a single label from a sequence of one, or labels from other whole numbers."""
    if declared.sparse and (found.dtype.startswith("float") or found.shape[1:] != declared.shape[1:]):
        return f"dense frames, {found.describe()}"
    if declared.sparse:
        return f"{found.dim} labels" if found.sparse and (found.dim or 0) > (declared.dim or found.dim or 0) else None
    sizes = [[size for size in x.shape if size not in (None, 1)] for x in (declared, found)]
    is_fixed_length = not declared.dynamic_dims and sizes[0][1:] == sizes[1]
    if sizes[0] != sizes[1] and not is_fixed_length:
        return "labels" if found.sparse else f"frames of shape {found.shape[1:]}"
    return None


def compare_checkpoints(plan: NetworkPlan, settings: Settings, start: Start, notebook: Notebook) -> None:
    shapes, own_sources = shapes_of(plan), load_on_init_sources(plan)
    supplied = set(own_sources)
    for source in active_preloads(settings, start).values():
        supplied |= _compare_source(source, shapes, "preload_from_files", notebook)
    if start.prefix:
        _compare(start.prefix, shapes, supplied, "load" if settings.checkpoints.load else "model", notebook)
    for source in {id(source): source for source in own_sources.values()}.values():
        alike = {name: shapes[name] for name, other in own_sources.items() if other == source}
        _compare_source(source, alike, "network", notebook)
    notebook.report.notes[:] = dict.fromkeys(notebook.report.notes)


def _compare_source(source: Pretrained, shapes: Shapes, key: str, notebook: Notebook) -> set[str]:
    try:
        names = source.stored_names(shapes)
    except CheckpointError as error:
        notebook.note(error, key)
        return set()
    if weights := find_weights(source.filename):
        is_lenient = source.ignore_missing or source.custom_missing_load_func
        _compare(
            weights.location,
            {names[name]: shapes[name] for name in names},
            names.values() if is_lenient else (),
            key,
            notebook,
        )
    else:
        missing = expected_weights(source.filename)
        notebook.report.notes.append(f"checkpoint {missing.location} was not compared: there is no {missing.main_file}")
    return set(names)


def _compare(prefix: str, shapes: Shapes, optional: Collection[str], key: str, notebook: Notebook) -> None:
    faults = len(notebook.report.faults)
    with notebook.noting(key):
        stored = open_weights(prefix).shapes
        unclaimed = {name: shape for name, shape in stored.items() if name not in shapes}
        for name, shape in shapes.items():
            with notebook.noting(key):
                match_variables(
                    prefix, {name: shape}, unclaimed | ({name: stored[name]} if name in stored else {}), optional
                )
    if len(notebook.report.faults) == faults:
        notebook.report.notes.append(f"checkpoint {prefix} fits the network")
