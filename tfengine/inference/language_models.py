"""Give a search the language model and the boosted words that the config names."""

from dataclasses import replace
from typing import Any, NamedTuple

from tfengine.config.keys.settings import LM_KEYS, OutputSettings
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.errors import ConfigError
from tfengine.inference.ctc.decoder import CtcDecoder, make_ctc_decoder
from tfengine.inference.shallow_fusion.fusing import fuse
from tfengine.network.plan.planning import NetworkPlan
from tfengine.network.protocol.loss import HasBlank
from tfengine.runtime.job import Job
from tfengine.tensor.tensor import Arrays


class PreparedSearch(NamedTuple):
    plan: NetworkPlan
    """With the layers of a neural language model, if there is one."""
    lm_weights: Arrays
    """The variables of those layers."""
    ctc_decoder: CtcDecoder | None


def prepare_search(job: Job, plan: NetworkPlan, path: str, vocabulary: Vocabulary | None) -> PreparedSearch:
    """Load what the search for the layer `path` needs besides the model. `vocabulary` is that of its labels."""
    options, loss = job.settings.output, plan.nodes[path].loss
    if isinstance(loss, HasBlank):
        return PreparedSearch(plan, {}, make_ctc_decoder(loss, options, vocabulary))
    for key in ("boosted_words", "word_bonus"):
        if getattr(options, key) and (key == "boosted_words" or options.search_lm):
            raise ConfigError(f'key "{key}": is for CTC, and the layer "{path}" has no CTC loss. Remove the key.')
    if options.search_lm_weight == 0 or not options.search_lm:
        return PreparedSearch(plan, {}, None)
    return PreparedSearch(*fuse(job, plan, vocabulary), None)


def with_output_keys(job: Job, **keys: Any) -> Job:
    return replace(job, settings=replace(job.settings, output=replace(job.settings.output, **keys)))


def without_lm(job: Job) -> Job:
    return with_output_keys(job, **dict.fromkeys(LM_KEYS))


def refuse_language_models(options: OutputSettings, work: str) -> None:
    """Raise if the config's results depend on something that `work`, such as "an export", would lack."""
    for key in ("search_lm", "boosted_words"):
        if getattr(options, key):
            raise ConfigError(f'key "{key}": {work} has the model alone. To go on without the key, pass ++{key} None.')
