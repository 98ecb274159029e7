"""Tiny speech models with random weights, saved by Transformers, and recordings for them."""

import json

import numpy as np
import soundfile
import tokenizers
import torch
import transformers

from tests.pretrained.tiny_models import edit_json

RATE = 16000
WHISPER_TOKENS = [
    f"<|{name}|>" for name in ("endoftext", "startoftranscript", "en", "fr", "translate", "transcribe", "notimestamps")
]
END, START, ENGLISH, FRENCH, TRANSLATE, TRANSCRIBE, NO_TIMESTAMPS = range(256, 263)
CHARACTERS = ["<s>", "<unk>", "<pad>", "|", "A", "B", "C", "</s>"]


def randomized(model):
    """Biases of 0 and scales of 1 would hide mistakes."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        noise = torch.randn_like(parameter)
        parameter.data = noise * 0.3 if parameter.ndim > 1 else parameter.data + noise * 0.1
    return model


def save_whisper(folder, *, multilingual=True, **options):
    """Write a Whisper for one second of audio, with a tokenizer of bytes. Return it as Transformers loads it."""
    ids = {"pad_token_id": END, "bos_token_id": END, "eos_token_id": END, "decoder_start_token_id": START}
    stack = {"layers": 2, "attention_heads": 2, "ffn_dim": 24}
    sizes = {f"{name}_{option}": size for name in ("encoder", "decoder") for option, size in stack.items()}
    sizes |= {"d_model": 16, "vocab_size": 263, "max_source_positions": 50, "max_target_positions": 24}
    config = transformers.WhisperConfig(**sizes | options, **ids, begin_suppress_tokens=None)
    randomized(transformers.WhisperForConditionalGeneration(config)).save_pretrained(folder)
    generation = {**ids, "no_timestamps_token_id": NO_TIMESTAMPS, "is_multilingual": multilingual, "max_length": 24}
    generation |= {"suppress_tokens": [*range(94, 256), *range(START, 263)], "return_timestamps": False}
    generation["begin_suppress_tokens"] = [*range(60), END]
    if multilingual:
        generation["lang_to_id"] = {"<|en|>": ENGLISH, "<|fr|>": FRENCH}
        generation["task_to_id"] = {"translate": TRANSLATE, "transcribe": TRANSCRIBE}
    (folder / "generation_config.json").write_text(json.dumps(generation))
    transformers.WhisperFeatureExtractor(feature_size=config.num_mel_bins, chunk_length=1).save_pretrained(folder)
    symbols = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({symbol: i for i, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(WHISPER_TOKENS)
    tokenizer.save(f"{folder}/tokenizer.json")
    return transformers.WhisperForConditionalGeneration.from_pretrained(folder).eval()


def save_wav2vec2(folder, head="ForCTC", **options):
    """Write a wav2vec 2.0 whose blank is among its labels, and return it as Transformers loads it."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
    sizes |= {"conv_dim": (6, 6, 8), "conv_kernel": (10, 3, 2), "conv_stride": (10, 4, 4), "vocab_size": 8}
    sizes |= {"num_conv_pos_embeddings": 6, "num_conv_pos_embedding_groups": 2, "num_codevectors_per_group": 2}
    model_class = getattr(transformers, f"Wav2Vec2{head}")
    randomized(model_class(transformers.Wav2Vec2Config(**sizes | options, pad_token_id=2))).save_pretrained(folder)
    if head == "ForCTC":
        (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(CHARACTERS)}))
        tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json")
        transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), tokenizer).save_pretrained(folder)
    else:
        transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
        edit_json(folder / "config.json", vocab_size=32)
    return model_class.from_pretrained(folder).eval()


def signals(*lengths):
    """Quiet chirps in noise, with an offset."""
    random = np.random.default_rng(0)
    chirps = [np.sin(np.cumsum(np.linspace(*random.uniform(0.05, 2, 2), length))) for length in lengths]
    return [(0.01 * chirp + random.normal(0.001, 0.0005, len(chirp))).astype("float32") for chirp in chirps]


def write_manifest(texts, lengths):
    """Write rows.csv and its recordings into the current folder, and return their samples."""
    samples = signals(*lengths)
    for number, signal in enumerate(samples):
        soundfile.write(f"{number}.wav", signal, RATE, "FLOAT")
    with open("rows.csv", "w", encoding="utf-8") as file:
        file.write("path,text\n" + "".join(f"{number}.wav,{text}\n" for number, text in enumerate(texts)))
    return samples


@torch.no_grad()
def whisper_transcripts(folder, samples, **options):
    """Return Transformers' greedy text for each recording alone."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    inputs = [extractor(signal, sampling_rate=RATE, return_tensors="pt").input_features for signal in samples]
    return [tokenizer.decode(model.generate(features, **options)[0].tolist()).strip() for features in inputs]


@torch.no_grad()
def ctc_transcripts(folder, samples):
    """Return Transformers' greedy text for each recording alone."""
    model = transformers.AutoModelForCTC.from_pretrained(folder)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    inputs = [processor(signal, sampling_rate=RATE, return_tensors="pt") for signal in samples]
    return [processor.batch_decode(model(**features).logits.argmax(-1))[0] for features in inputs]
