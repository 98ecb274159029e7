"""Datasets over recordings, text files and manifests. The factory imports each class when it is first used."""

CLASSES = {
    "LibriSpeechCorpus": "tfengine.data.corpora.speech.librispeech:LibriSpeechCorpus",
    "LmDataset": "tfengine.data.corpora.text.lm:LmDataset",
    "ManifestDataset": "tfengine.data.corpora.manifest.dataset:ManifestDataset",
    "OggZipDataset": "tfengine.data.corpora.speech.ogg_zip:OggZipDataset",
    "TranslationDataset": "tfengine.data.corpora.text.translation:TranslationDataset",
}
