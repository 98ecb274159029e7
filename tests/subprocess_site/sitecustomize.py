"""Runs first in each Python process that a test starts, since `tests/overhead.py` puts this folder on PYTHONPATH.

TensorFlow and Keras import these libraries if they are installed, which takes seconds. A plain install of tfengine has
none of them. So they are hidden for that moment, and can be imported as usual afterwards.
"""

import sys

HIDDEN = {"IPython", "jax", "matplotlib", "pandas", "scipy"}


def is_being_imported(name):
    return getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False)


class HideFromTensorFlow:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in HIDDEN and any(map(is_being_imported, ("tensorflow", "keras"))):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


sys.meta_path.insert(0, HideFromTensorFlow)
