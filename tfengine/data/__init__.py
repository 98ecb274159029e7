"""Datasets, plans of batches, and the provider that fills them. Nothing here imports TensorFlow."""

from tfengine.data.batch_set import BatchSetGenerator
from tfengine.data.dataset import Dataset
from tfengine.data.factory import init_dataset
from tfengine.data.filling import shapes_for_batches
from tfengine.data.hdf_dataset import HDFDataset
from tfengine.data.hdf_export import write_hdf
from tfengine.data.one_call import batches
from tfengine.data.provider import FeedDictDataProvider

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
