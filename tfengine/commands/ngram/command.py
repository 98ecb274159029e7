"""Collect the sentences for an n-gram model in the spelling of a config's model, and write the ARPA file."""

import functools
import gzip
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tfengine.commands.ngram.kneser_ney import END, START, UNKNOWN, arpa_lines, estimate
from tfengine.commands.output_file import check_output
from tfengine.commands.score.dataset_references import references_from_dataset
from tfengine.commands.score.references import references_from_file
from tfengine.data.corpora.detokenizer import Detokenizer, end_labels_by_key
from tfengine.data.corpora.manifest.tables import TableOptions
from tfengine.errors import ConfigError, DataError, UserError
from tfengine.files import write_atomically
from tfengine.inference.ctc.spelling import Spelling
from tfengine.inference.heads import find_head
from tfengine.inference.raw_inputs import InputConverter
from tfengine.limits import NGRAM_WORDS
from tfengine.runtime.job import Job


@dataclass(frozen=True, kw_only=True)
class NgramRequest:
    """Without `files`, the sentences are the config's training texts. `column` and `table` apply to manifests."""

    config: str
    files: Sequence[str]
    column: str | None
    table: TableOptions
    order: int
    output: str
    overwrite: bool


@dataclass(frozen=True, kw_only=True)
class NgramReport:
    path: str
    sentences: int
    words: int
    ngrams: list[int]
    """Their number in each order."""
    unspellable: int
    """How many of the words became <unk>, of which `unspellable_examples` are the most frequent."""
    unspellable_examples: list[str]


def write_ngram_model(request: NgramRequest, job: Job) -> NgramReport:
    """Estimate the model, and write it."""
    check_output(request.output, overwrite=request.overwrite, inputs=[request.config, *request.files])
    if not request.files and (request.column or request.table.layout()):
        raise UserError("--column and the options for a table's layout are for a FILE. Name one, or remove them.")
    job = replace(job, settings=job.stages.enter(max(job.settings.checkpoints.num_epochs, 1)).settings)
    inputs = InputConverter(job)
    target = find_head(job, inputs.extern_data, end_labels_by_key(inputs.vocabularies)).target
    if not (vocabulary := inputs.vocabularies.get(target)):
        raise ConfigError(f'the labels of "{target}" have no names, so there are no words. Give the data a vocabulary.')
    if request.files:
        texts = [references_from_file(path, request.column, request.table).texts for path in request.files]
    elif job.settings.data.train:
        train = job.datasets.for_reading("train", "train", has_targets=False)
        check_output(request.output, overwrite=request.overwrite, inputs=train.source_files())
        texts = [references_from_dataset(train, target, Detokenizer(vocabulary)).texts]
    else:
        raise ConfigError('key "train": is not set, so there are no training texts. Name a file of texts.')
    source = ", ".join(request.files) or 'dataset "train"'
    sentences, unspellable = _sentences(source, [text for part in texts for text in part], Spelling(vocabulary))
    model = estimate(sentences, request.order)
    content = "".join(arpa_lines(model)).encode()
    write_atomically(request.output, gzip.compress(content, 6) if request.output.endswith(".gz") else content)
    return NgramReport(
        path=request.output,
        sentences=len(sentences),
        words=sum(map(len, sentences)),
        ngrams=list(map(len, model.probs)),
        unspellable=unspellable.total(),
        unspellable_examples=[word for word, _ in unspellable.most_common(5)],
    )


def _sentences(source: str, texts: Iterable[str], spelling: Spelling) -> tuple[list[list[str]], Counter[str]]:
    """Return the words of each text that has any, and the counts of those that the model cannot spell."""
    words_of, can_spell = functools.cache(spelling.words_of), functools.cache(spelling.can_spell)
    sentences, unspellable, total, limit = [], Counter[str](), 0, NGRAM_WORDS.value
    for text in texts:
        words = [word for part in text.split() if part not in (START, END) for word in words_of(part)]
        if (total := total + len(words)) > limit:
            raise DataError(f"{source}: {NGRAM_WORDS.exceeded('has')} For a large corpus, use KenLM's lmplz.")
        unspellable.update(word for word in words if not can_spell(word))
        if words:
            sentences.append([word if can_spell(word) else UNKNOWN for word in words])
    if not sentences:
        raise DataError(f"{source}: has no words. Give a sentence on each line.")
    if unspellable.total() > total / 2:
        example = unspellable.most_common(1)[0][0][:40]
        raise DataError(f'{source}: the model cannot spell most words, such as "{example}". Give text in its script.')
    return sentences, unspellable
