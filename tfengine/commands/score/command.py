"""Read the hypotheses and references of `tfengine score`, normalize them, and compute the scores."""

import dataclasses
from collections.abc import Mapping, Sequence

from tfengine.commands.arguments import check_dataset_name, is_config, refuse_arguments
from tfengine.commands.score.dataset_references import end_labels_in, prefix_in, references_from_dataset
from tfengine.commands.score.hypotheses import Format, read_hypotheses
from tfengine.commands.score.pairing import Texts, pair_up
from tfengine.commands.score.references import references_from_file
from tfengine.commands.score.tasks import ScoredTask, measure_pairs, task_of_model, task_of_references
from tfengine.data.corpora.detokenizer import Detokenizer, vocabulary_of
from tfengine.data.corpora.manifest.tables import TableOptions, plain_name
from tfengine.data.corpora.vocabularies.text_form import TextForm
from tfengine.errors import UserError
from tfengine.measures.bleu import Tokenizer
from tfengine.measures.normalization import normalize_texts
from tfengine.measures.results import Measures
from tfengine.runner.opening import open_config


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReferenceSources:
    """The files that hold references, and how to read them."""

    paths: Sequence[str]
    """Text files, manifests, and at most one config."""
    columns: Sequence[str] | None
    table: TableOptions
    dataset: str | None
    overrides: Mapping[str, str]


def score_file(
    path: str,
    sources: ReferenceSources,
    *,
    file_format: Format | None,
    lowercase: bool,
    removes_punctuation: bool,
    merge_pieces: bool | None,
    tokenizer: Tokenizer | None,
    num_examples: int,
    task: ScoredTask | None,
) -> Measures:
    """Compare the hypotheses in the file `path` with each set of references.

    Without `task`, that of the config's network counts, or else the one that the references suggest.
    """
    hypotheses = read_hypotheses(path, file_format)
    reference_sets, detokenizer, model_task = _read_references(sources)

    def normalize(side: Texts) -> Texts:
        texts = normalize_texts(side.texts, detokenizer, lowercase=lowercase, merge_pieces=merge_pieces)
        if removes_punctuation:
            texts = list(map(TextForm(punctuation="remove").apply, texts))
        return dataclasses.replace(side, texts=texts)

    hypotheses = normalize(hypotheses)
    pairings = [pair_up(hypotheses, normalize(references)) for references in reference_sets]
    task = task or model_task
    if task is None:
        is_for_bleu = tokenizer or len(pairings) > 1
        task = "text" if is_for_bleu else task_of_references(pairings[0], plain_name(reference_sets[0].column))
    return measure_pairs(task, pairings, detokenizer, num_examples, tokenizer)


def _read_references(sources: ReferenceSources) -> tuple[list[Texts], Detokenizer, ScoredTask | None]:
    """Return each set of references, and the detokenizer and the task of the config, if there is one."""
    configs = [path for path in sources.paths if is_config(path)]
    files = [path for path in sources.paths if not is_config(path)]
    if len(configs) > 1:
        raise UserError(f"{configs[1]}: is a second config. Give further references as text files or manifests.")
    if not configs:
        refuse_arguments(files[0], "no config", {"--dataset": sources.dataset, "++KEY": sources.overrides})
    if not files:
        table_flags = {_table_flag(name): value for name, value in sources.table.layout().items()}
        refuse_arguments(configs[0], "a config", {"--column": sources.columns, **table_flags})
    columns: Sequence[str | None] = sources.columns or [None]
    from_files = [
        references_from_file(path, column, sources.table, sources.columns or ()) for path in files for column in columns
    ]
    if not configs:
        return from_files, Detokenizer(None), None
    from_config, detokenizer, task = _references_from_config(configs[0], sources.overrides, sources.dataset)
    return [from_config, *from_files], detokenizer, task


def _table_flag(option: str) -> str:
    return "--data-format" if option == "format" else f"--{option.replace('_', '-')}"


def _references_from_config(
    path: str, overrides: Mapping[str, str], name: str | None
) -> tuple[Texts, Detokenizer, ScoredTask | None]:
    """Return the references in the config's dataset `name` (default: the search data), their detokenizer and task."""
    flags = {"search_data": "--dataset"} if name else None
    with open_config(path, overrides) as opened, opened.job(opened.read_settings("score", flags)) as job:
        settings = job.settings
        if name:
            check_dataset_name(settings, name)
        spec = name or settings.output.search_data
        if spec == "eval" and not settings.data.eval:
            spec = "dev"
        dataset = job.datasets.for_reading("search_data", spec, has_targets=False)
        final = job.stages.enter(max(settings.checkpoints.num_epochs, 1)).settings
        vocabulary = vocabulary_of(dataset, settings.network.target)
        network = final.network.network or {}
        detokenizer = Detokenizer(vocabulary, end_labels_in(network, vocabulary), prefix_in(network))
        references = references_from_dataset(dataset, settings.network.target, detokenizer)
        return references, detokenizer, task_of_model(dataclasses.replace(job, settings=final), dataset, detokenizer)
