"""Datasets over recordings, text files and manifests. The factory imports each class when it is first used."""

CLASSES = {
    "LibriSpeechCorpus": "tfengine.data.corpora.librispeech:LibriSpeechCorpus",
    "LmDataset": "tfengine.data.corpora.lm:LmDataset",
    "ManifestDataset": "tfengine.data.corpora.manifest:ManifestDataset",
    "OggZipDataset": "tfengine.data.corpora.ogg_zip:OggZipDataset",
    "TranslationDataset": "tfengine.data.corpora.translation:TranslationDataset",
}
