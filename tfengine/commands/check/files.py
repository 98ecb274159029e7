"""Compare a config with its datasets and its checkpoints, as far as those exist."""

from collections.abc import Collection

from tfengine.checkpoints.names import Start
from tfengine.checkpoints.weights.fine_tuned import as_whole_model
from tfengine.checkpoints.weights.formats import expected_weights, find_weights, open_weights
from tfengine.checkpoints.weights.loading import match_variables
from tfengine.checkpoints.weights.source import Shapes
from tfengine.commands.check.reporter import ErrorReporter
from tfengine.config.keys.pretrained import Pretrained
from tfengine.config.keys.settings import Settings
from tfengine.errors import CheckpointError, DataError, UserError, suggest
from tfengine.network.plan.planning import NetworkPlan
from tfengine.runtime.datasets.config_datasets import Datasets
from tfengine.runtime.weights.pretrained_values import supplied_variables
from tfengine.runtime.weights.start_values import active_importers, active_preloads, load_on_init_sources, shapes_of
from tfengine.tensor import Tensor, TensorDict


def describe_datasets(settings: Settings, datasets: Datasets, reporter: ErrorReporter) -> dict[str, TensorDict]:
    """Return each dataset's description of its keys, by name. A dataset with missing files gets only a note."""
    data, output = settings.data, settings.output
    specs = {name: name for name in data.dataset_names()}
    others = {"search_data": output.search_data, "forward_data": output.forward_data}
    if output.measure_data:
        others["measure_data"] = output.measure_data
    specs |= {key: spec for key, spec in others.items() if not isinstance(spec, str) or spec not in ("eval", *specs)}
    described = {}
    try:
        for name, spec in specs.items():
            with reporter.catch("eval_datasets" if name in (data.eval_datasets or {}) else name):
                try:
                    described[name] = TensorDict(
                        datasets.for_reading(name, spec, has_targets=name not in others).describe()
                    )
                except (UserError, OSError) as error:
                    if not _is_about_a_missing_file(error):
                        raise
                    reporter.report.notes.append(f'dataset "{name}" was not compared: {error}')
    finally:
        datasets.close()
    return described


def _is_about_a_missing_file(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, FileNotFoundError) or _is_about_a_missing_file(error.__context__))


def compare_data(
    name: str, found: TensorDict, plan: NetworkPlan, needed: Collection[str], reporter: ErrorReporter
) -> None:
    """Report the keys of a dataset that differ from `extern_data`, and those in `needed` that it lacks."""
    errors_before = len(reporter.report.errors)
    for key, declared in plan.extern_data.items():
        if key in found and (problem := _describe_mismatch(declared, found[key])):
            message = f'dataset "{name}", key "{key}": has {problem}, but extern_data says {declared.describe()}.'
            reporter.add(
                DataError(f"{message} Correct one of them."),
                "extern_data" if plan.settings.extern_data else "num_outputs",
            )
        elif key not in found and key in needed:
            reporter.add(
                DataError(f'dataset "{name}": has no key "{key}", which the network reads. {suggest(key, found)}'), name
            )
    if len(reporter.report.errors) == errors_before:
        reporter.report.notes.append(f'dataset "{name}" fits extern_data')


def _describe_mismatch(declared: Tensor, found: Tensor) -> str | None:
    """Return what the dataset has instead of the declared tensor, or None if the two are compatible.

    The comparison is lenient: many datasets cannot tell a single label from a sequence of one, or labels from integers.
    """
    if declared.sparse and (found.dtype.startswith("float") or found.shape[1:] != declared.shape[1:]):
        return f"dense frames, {found.describe()}"
    if declared.sparse:
        has_more_labels = found.sparse and found.dim and declared.dim and found.dim > declared.dim
        return f"{found.dim} labels" if has_more_labels else None
    sizes = [[size for size in x.shape if size not in (None, 1)] for x in (declared, found)]
    is_fixed_length = not declared.dynamic_dims and sizes[0][1:] == sizes[1]
    if sizes[0] != sizes[1] and not is_fixed_length:
        return "labels" if found.sparse else f"frames of shape {found.shape[1:]}"
    return None


def compare_checkpoints(plan: NetworkPlan, settings: Settings, start: Start, reporter: ErrorReporter) -> None:
    """Compare the network's variables with each checkpoint that they would be loaded from."""
    shapes = {name: shape for name, shape in shapes_of(plan).items() if name in plan.own_variables}
    own_sources = load_on_init_sources(plan)
    for name in active_importers(plan, settings, start).keys() - own_sources.keys():  # these may have any shape
        del shapes[name]
    supplied = {*own_sources, *(name for name, variable in plan.variables.items() if variable.param.is_optional)}
    for source in active_preloads(settings, start).values():
        supplied |= _compare_pretrained(source, shapes, "preload_from_files", reporter)
    if model := settings.checkpoints.pretrained_model:
        with reporter.catch("pretrained_model"):
            saved = as_whole_model(open_weights(start.prefix)).shapes if start.prefix else {}
            if supplied_variables(plan, settings, start, {*supplied, *saved}):
                reporter.report.notes.append(f"pretrained model {model.weights.location} fits the network")
        supplied |= model.variables
    if start.prefix:
        _compare_weights(start.prefix, shapes, supplied, "load" if settings.checkpoints.load else "model", reporter)
    for source in {id(source): source for source in own_sources.values()}.values():
        shapes_from_source = {name: shapes[name] for name, other in own_sources.items() if other == source}
        _compare_pretrained(source, shapes_from_source, "network", reporter)
    reporter.report.notes[:] = dict.fromkeys(reporter.report.notes)


def _compare_pretrained(source: Pretrained, shapes: Shapes, key: str, reporter: ErrorReporter) -> set[str]:
    """Compare variables with pretrained weights, and return the names of those that the weights supply."""
    try:
        names = source.stored_names(shapes)
    except CheckpointError as error:
        reporter.add(error, key)
        return set()
    if weights := find_weights(source.filename):
        is_lenient = source.ignore_missing or source.custom_missing_load_func
        _compare_weights(
            weights.location,
            {names[name]: shapes[name] for name in names},
            names.values() if is_lenient else (),
            key,
            reporter,
        )
    else:
        missing = expected_weights(source.filename)
        reporter.report.notes.append(f"checkpoint {missing.location} was not compared: there is no {missing.main_file}")
    return set(names)


def _compare_weights(prefix: str, shapes: Shapes, optional: Collection[str], key: str, reporter: ErrorReporter) -> None:
    """Report each variable that has another shape in a checkpoint, or is missing there and not `optional`."""
    errors_before = len(reporter.report.errors)
    with reporter.catch(key):
        stored = as_whole_model(open_weights(prefix)).shapes
        unclaimed = {name: shape for name, shape in stored.items() if name not in shapes}
        for name, shape in shapes.items():
            with reporter.catch(key):
                match_variables(
                    prefix, {name: shape}, unclaimed | ({name: stored[name]} if name in stored else {}), optional
                )
    if len(reporter.report.errors) == errors_before:
        reporter.report.notes.append(f"checkpoint {prefix} fits the network")
