"""Models in Hugging Face's format as layer dicts, with their weights and tokenizers. This needs no TensorFlow.

`model.py` has `load`. It reads the files (`files.py`), and hands `config.json` to one of the `families`, which returns
a `Blueprint` (`family.py`): the layers, and links from stored weights to variables (`weight_map.py`).
"""

from tfengine.pretrained.model import PretrainedModel, load

__all__ = ["PretrainedModel", "load"]
