"""Whisper with a pretrained language model, against a greedy search over Transformers' two models."""

import tokenizers
import torch
import transformers

import tfengine
from tests.pretrained import tiny_speech_models as tiny
from tests.pretrained.test_speech_families import CONFIG
from tests.pretrained.tiny_models import SPECIAL, batch_of_one, save_model

PROMPT = [tiny.START, tiny.ENGLISH, tiny.TRANSCRIBE, tiny.NO_TIMESTAMPS]


@torch.no_grad()
def greedy(whisper, features, gpt2, weight):
    """GPT-2's ids are Whisper's after its special tokens. It reads 0 during the prompt, and ends with 2."""
    labels = []
    while len(PROMPT) + len(labels) < whisper.generation_config.max_length:
        scores = whisper(features, decoder_input_ids=batch_of_one(PROMPT + labels)).logits[0, -1].log_softmax(0)
        lm_scores = (
            gpt2(batch_of_one([0] * len(PROMPT) + [label + len(SPECIAL) for label in labels]))
            .logits[0, -1]
            .log_softmax(0)
        )
        scores[:256] += weight * lm_scores[len(SPECIAL) : len(SPECIAL) + 256]
        scores[tiny.END] += weight * lm_scores[2]
        scores[whisper.generation_config.suppress_tokens] = -torch.inf
        if not labels:
            scores[whisper.generation_config.begin_suppress_tokens] = -torch.inf
        if (label := int(scores.argmax())) == tiny.END:
            break
        labels.append(label)
    return labels


def test_whisper_follows_both_models_after_its_prompt(project):
    folder, (signal,) = project.folder / "whisper", tiny.signals(9000)
    whisper, gpt2 = tiny.save_whisper(folder), save_model("gpt2", "gpt2", "ForCausalLM")
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    features = extractor(signal, sampling_rate=tiny.RATE, return_tensors="pt").input_features
    expected = greedy(whisper, features, gpt2, 1.5)
    assert len(expected) > 3 and expected != greedy(whisper, features, gpt2, 0)
    (project.folder / "lm.py").write_text(CONFIG.format(name="gpt2", options={}))
    keys = "search_lm, search_lm_weight = 'lm.py', 1.5"
    project.configure(keys, base=CONFIG.format(name="whisper", options={"language": "en"}))
    with tfengine.load("config.py") as model:
        text = model.predict((signal, tiny.RATE))
    assert text == tokenizers.Tokenizer.from_file("whisper/tokenizer.json").decode(expected)
