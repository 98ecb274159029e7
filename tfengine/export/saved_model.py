"""Export as a SavedModel: plain ops, with the search and the vocabularies."""

import functools
import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfengine.backend import tf
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.corpora.vocabularies.pieces import WORD_START
from tfengine.export import audio_ops, text_ops
from tfengine.export.comparison import LENGTHS, Comparison, in_two_batches
from tfengine.export.description import describe
from tfengine.export.plain_graph import emit_plain, extract_graph_def, unsupported_op_error
from tfengine.export.tokenizing import TextToLabels, can_tokenize
from tfengine.inference.inference_model import InferenceModel, Outputs
from tfengine.tensor.tensor import Raw

Named = dict[str, Raw]
OWN_NAMES = ("saved_model.pb", "fingerprint.pb", "variables", "assets", "assets.extra")


def write(trained: InferenceModel, path: Path) -> None:
    """Write the SavedModel with all signatures that the network supports, and its metadata."""
    module, parameters = tf.Module(), trained.model.parameters()
    module.weights = {name: tf.Variable(value, trainable=False) for name, value in parameters.items()}
    run, specs = _network(trained, dict(module.weights))
    signatures = {"serving_default": _signature(run, specs), **_raw_signatures(trained, run, module)}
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


def _raw_signatures(trained: InferenceModel, run: Callable[[Named], Named], module: Any) -> dict[str, Any]:
    """Return the signature "from_audio" or "from_text", if plain ops can prepare all inputs from one of those."""
    keys, inputs = trained.head.plan.data_keys, trained.inputs
    raws = {key: inputs.raw[key] for key in keys if key in inputs.raw and key not in inputs.context}
    if len(raws) < len(keys) or (len(keys) > 1 and not inputs.share_a_column(keys)):
        return {}

    def from_prepared(prepared: Mapping[str, tuple[Raw, Raw]]) -> Named:
        feeds = {}
        for key, (values, lengths) in prepared.items():
            tensor = trained.head.plan.extern_data[key]
            feeds[key] = tf.ensure_shape(tf.cast(values, tensor.dtype), [None, *tensor.shape])
            feeds[f"{key}_seq_lens"] = tf.ensure_shape(lengths, [None])
        return run(feeds)

    if (features := raws[keys[0]].features) and audio_ops.can_emit(features):
        specs = {"audio": tf.TensorSpec([None, None]), "audio_seq_lens": tf.TensorSpec([None], tf.int32)}

        def from_audio(given: Named) -> Named:
            return from_prepared({keys[0]: audio_ops.emit_features(features, *given.values())})

        return {"from_audio": _signature(from_audio, specs)}
    if all(map(can_tokenize, raws.values())):
        tokenizers = {key: TextToLabels(raw.vocabulary) for key, raw in raws.items() if raw.vocabulary}
        module.tables = [table for tokenizer in tokenizers.values() for table in tokenizer.tables]

        def from_text(given: Named) -> Named:
            return from_prepared({key: tokenize(given["text"]) for key, tokenize in tokenizers.items()})

        return {"from_text": _signature(from_text, {"text": tf.TensorSpec([None], tf.string)})}
    return {}


def check(trained: InferenceModel, path: Path, comparison: Comparison) -> None:
    """Load the written SavedModel, and compare the results of each signature."""
    loaded, key = tf.saved_model.load(str(path)), trained.head.plan.data_keys[0]

    def run(batch: Mapping[str, Any], signature: str = "serving_default") -> Outputs:
        try:
            outputs = loaded.signatures[signature](**{name: tf.constant(values) for name, values in batch.items()})
        except tf.errors.OpError as error:
            place = re.findall(r"{{node (\S+)}}", error.message)[:1]
            reason = f"it fails outside the engine ({type(error).__name__})"
            raise unsupported_op_error(trained.model, "".join(place), "a SavedModel", reason, "See --debug.") from error
        return {name: values.numpy() for name, values in outputs.items()}

    comparison.check(run)
    random, raw = np.random.default_rng(0), trained.inputs.raw.get(key)
    if "from_audio" in loaded.signatures and raw and raw.features and (rate := raw.features.options.sample_rate):
        limit = raw.features.max_samples(rate) or None
        noises = [random.uniform(-0.5, 0.5, length * rate // 50).astype(np.float32)[:limit] for length in LENGTHS]
        for chosen in in_two_batches(noises):
            seqs = [trained.inputs.prepare((noise, rate), [key]) for noise in chosen]
            lengths = np.array(list(map(len, chosen)), np.int32)
            audio = np.stack([np.pad(noise, (0, lengths.max() - len(noise))) for noise in chosen])
            comparison.check_outputs(
                functools.partial(run, {"audio": audio, "audio_seq_lens": lengths}, "from_audio"), seqs
            )
    if "from_text" in loaded.signatures and raw and raw.vocabulary:
        for chosen in in_two_batches(_sample_texts(raw.vocabulary, random)):
            seqs = [trained.inputs.prepare(text, trained.head.plan.data_keys) for text in chosen]
            comparison.check_outputs(functools.partial(run, {"text": chosen}, "from_text"), seqs)


def _sample_texts(vocabulary: Vocabulary, random: np.random.Generator) -> list[str]:
    """Return a random text for each of `LENGTHS`, of symbols that stand for themselves."""
    own = [label for label in vocabulary.labels if vocabulary.join(vocabulary.split(label)) == label.lstrip(WORD_START)]
    special = {vocabulary.unknown_label_id, *vocabulary.special_ids}
    symbols = [label for label in own if vocabulary.ids[label] not in special] or vocabulary.labels
    return [vocabulary.join(random.choice(symbols, length // 4).tolist()) for length in LENGTHS]
