"""The families of pretrained models. To add one, subclass `Family` in a new file, and list the class here."""

from tfengine.pretrained.families.bert import Bert
from tfengine.pretrained.families.gpt2 import Gpt2
from tfengine.pretrained.families.llama import Llama
from tfengine.pretrained.families.t5 import T5
from tfengine.pretrained.families.wav2vec2 import Wav2Vec2
from tfengine.pretrained.families.whisper import Whisper
from tfengine.pretrained.family import Family

FAMILIES: list[type[Family]] = [Bert, Gpt2, Llama, T5, Wav2Vec2, Whisper]
