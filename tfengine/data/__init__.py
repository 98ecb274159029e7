"""Datasets, plans of batches, and the provider that fills them. Nothing here imports TensorFlow."""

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
