"""Export as a SavedModel: plain ops, with the search and the vocabularies."""

import functools
import json
import logging
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfengine.backend import tf
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.corpora.vocabularies.pieces import WORD_START
from tfengine.export import text_ops
from tfengine.export.audio_input import AudioInput, find_audio_input
from tfengine.export.comparison import LENGTHS, Comparison, in_two_batches
from tfengine.export.description import describe
from tfengine.export.plain_graph import emit_plain, extract_graph_def, unsupported_op_error
from tfengine.export.tokenizing import TextToLabels, can_tokenize
from tfengine.inference.inference_model import InferenceModel, Outputs
from tfengine.tensor.tensor import Raw

log = logging.getLogger(__name__)
Named = dict[str, Raw]
OWN_NAMES = ("saved_model.pb", "fingerprint.pb", "variables", "assets", "assets.extra")


def write(trained: InferenceModel, path: Path) -> None:
    """Write the SavedModel with all signatures that the network supports, and its metadata."""
    module, parameters = tf.Module(), trained.model.parameters()
    module.weights = {name: tf.Variable(value, trainable=False) for name, value in parameters.items()}
    run, specs = _network(trained, dict(module.weights))
    signatures = {"serving_default": _signature(run, specs), **_raw_signatures(trained, run, specs, module)}
    description = describe(trained)
    if labels := description["vocabularies"]:
        signatures["vocabularies"] = _signature(lambda _: {key: tf.constant(labels[key]) for key in labels}, {})
    tf.saved_model.save(module, str(path), signatures, tf.saved_model.SaveOptions(experimental_custom_gradients=False))
    (path / "assets.extra").mkdir()
    (path / "assets.extra" / "model.json").write_text(json.dumps(description, indent=1) + "\n", "ascii")


def _network(trained: InferenceModel, variables: Named) -> tuple[Callable[[Named], Named], Named]:
    """Return a function from named inputs to named outputs, and the inputs' specs.

    The network is built in a graph of its own and then imported, since a config's code may fail in a `tf.function`.
    """
    head = trained.head
    with tf.Graph().as_default() as graph:
        slots = {name: tf.compat.v1.placeholder(variable.dtype, variable.shape) for name, variable in variables.items()}
        signature = emit_plain(head, slots, trained.model.seed)
    everything = [*signature.outputs.values(), *signature.inputs.values(), *slots.values()]
    definition = extract_graph_def(graph, everything, trained.model, "a SavedModel")
    vocabulary = trained.inputs.vocabularies.get(head.target)

    @tf.function(autograph=False)  # type: ignore[untyped-decorator]
    def run(inputs: Named) -> Named:
        feeds = {raw.name: inputs[name] for name, raw in signature.inputs.items()}
        feeds |= {raw.name: variables[name].read_value() for name, raw in slots.items()}
        found = tf.graph_util.import_graph_def(
            definition, feeds, [raw.name for raw in signature.outputs.values()], name=""
        )
        outputs = {
            name: tf.ensure_shape(x, raw.shape) for (name, raw), x in zip(signature.outputs.items(), found, strict=True)
        }
        if vocabulary and head.kind == "classifier":
            outputs["text"] = tf.gather(
                [trained.spell(label) for label in range(len(vocabulary.labels))], outputs["labels"]
            )
        elif vocabulary and "labels" in outputs:
            detokenizer = head.detokenizer(vocabulary)
            forced = len(detokenizer.prefix)
            labels, lengths = outputs["labels"][:, forced:], tf.maximum(outputs["labels_seq_lens"] - forced, 0)
            outputs["text"] = text_ops.spell(labels, lengths, vocabulary, detokenizer.end_labels)
        return outputs

    specs = {name: tf.TensorSpec(raw.shape, raw.dtype) for name, raw in signature.inputs.items()}
    return run.get_concrete_function(specs), specs


def _signature(function: Callable[[Named], Named], specs: Named) -> Any:
    """Trace a function of a dict as a signature with one named argument for each spec."""
    named = [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in specs.items()]
    flat = tf.function(lambda *values: function(dict(zip(specs, values, strict=True))), autograph=False)
    return flat.get_concrete_function(*named)


def _raw_signatures(
    trained: InferenceModel, run: Callable[[Named], Named], specs: Named, module: Any
) -> dict[str, Any]:
    """Return the signature "from_audio" or "from_text", if plain ops can prepare the inputs from one of those."""
    audio = find_audio_input(trained)
    if isinstance(audio, AudioInput):
        return {"from_audio": _signature(lambda given: run(audio.emit(given)), audio.specs(specs))}
    if audio:
        log.warning(f'the SavedModel has no signature "from_audio", as {audio}.')
    keys, inputs = trained.head.plan.data_keys, trained.inputs
    raws = {key: inputs.raw[key] for key in keys if key in inputs.raw and key not in inputs.context}
    has_one_source = len(raws) == len(keys) and (len(keys) == 1 or inputs.share_a_column(keys))
    if not (has_one_source and all(map(can_tokenize, raws.values()))):
        return {}
    tokenizers = {key: TextToLabels(raw.vocabulary) for key, raw in raws.items() if raw.vocabulary}
    module.tables = [table for tokenizer in tokenizers.values() for table in tokenizer.tables]

    def from_text(given: Named) -> Named:
        feeds = {}
        for key, tokenize in tokenizers.items():
            labels, lengths = tokenize(given["text"])
            feeds[key] = tf.ensure_shape(tf.cast(labels, specs[key].dtype), specs[key].shape)
            feeds[f"{key}_seq_lens"] = tf.ensure_shape(lengths, [None])
        return run(feeds)

    return {"from_text": _signature(from_text, {"text": tf.TensorSpec([None], tf.string)})}


def check(trained: InferenceModel, path: Path, comparison: Comparison) -> None:
    """Load the written SavedModel, and compare the results of each signature."""
    loaded, keys = tf.saved_model.load(str(path)), trained.head.plan.data_keys

    def run(batch: Mapping[str, Any], signature: str = "serving_default") -> Outputs:
        try:
            outputs = loaded.signatures[signature](**{name: tf.constant(values) for name, values in batch.items()})
        except tf.errors.OpError as error:
            place = re.findall(r"{{node (\S+)}}", error.message)[:1]
            reason = f"it fails outside the engine ({type(error).__name__})"
            raise unsupported_op_error(trained.model, "".join(place), "a SavedModel", reason, "See --debug.") from error
        return {name: values.numpy() for name, values in outputs.items()}

    comparison.check(run)
    if isinstance(audio := find_audio_input(trained), AudioInput):
        comparison.check(functools.partial(run, signature="from_audio"), audio.sample_batches())
    if "from_text" in loaded.signatures and (vocabulary := trained.inputs.raw[keys[0]].vocabulary):
        batches = [
            ({"text": np.array(texts, object)}, [trained.inputs.prepare(text, keys) for text in texts])
            for texts in in_two_batches(_sample_texts(vocabulary))
        ]
        comparison.check(functools.partial(run, signature="from_text"), batches)


def _sample_texts(vocabulary: Vocabulary) -> list[str]:
    """Return a random text for each of `LENGTHS`, of symbols that stand for themselves."""
    own = [label for label in vocabulary.labels if vocabulary.join(vocabulary.split(label)) == label.lstrip(WORD_START)]
    special = {vocabulary.unknown_label_id, *vocabulary.special_ids}
    symbols = [label for label in own if vocabulary.ids[label] not in special] or vocabulary.labels
    random = np.random.default_rng(0)
    return [vocabulary.join(random.choice(symbols, length // 4).tolist()) for length in LENGTHS]
