"""Read datasets, and turn them into padded NumPy batches. This package needs only NumPy, h5py and cloudpickle.

A batch goes through these steps. The modules are named relative to this package.

1. **Dataset.** :func:`init_dataset` (``factory``) makes a :class:`Dataset` (``base.dataset``) from a config's dict.
   Its subclasses in ``hdf``, ``corpora`` and ``datasets`` know the files.
2. **Epoch order.** :meth:`Dataset.init_seq_order` decides the epoch's sequences and their order (``base.epoch_order``).
3. **Batch plan.** :meth:`Dataset.generate_batches` chunks, filters and packs the sequences by their lengths alone
   (``batching.planning``). A :class:`BatchSetGenerator` (``batching.batch_set``) is the cursor over that plan.
4. **Filling.** ``feeding.filling`` reads the frames of a planned batch with :meth:`Dataset.read_rows`, validates them
   and pads them. Sequences that need decoding come through a cache and worker processes (``base.seq_reader``).
5. **Queue.** The thread of a :class:`FeedDictDataProvider` (``feeding.provider``) fills batches ahead, and queues them
   for the training loop. In the engine, that loop is ``tfengine.runtime.passes``.

:func:`batches` (``feeding.batch_iterator``) runs all five steps in one call.
"""

from tfengine.data.base.dataset import Dataset
from tfengine.data.batching.batch_set import BatchSetGenerator
from tfengine.data.factory import init_dataset
from tfengine.data.feeding.batch_iterator import batches
from tfengine.data.feeding.filling import shapes_for_batches
from tfengine.data.feeding.provider import FeedDictDataProvider
from tfengine.data.hdf.dataset import HDFDataset
from tfengine.data.hdf.export import write_hdf

__all__ = [
    "BatchSetGenerator",
    "Dataset",
    "FeedDictDataProvider",
    "HDFDataset",
    "batches",
    "init_dataset",
    "shapes_for_batches",
    "write_hdf",
]
