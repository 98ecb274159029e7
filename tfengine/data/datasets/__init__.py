"""Datasets that hold their data in memory, generate it, or wrap other datasets. The factory imports them on demand."""

_MODULES = {
    "combined": ["CombinedDataset"],
    "distribute_files": ["DistributeFilesDataset"],
    "dummy": ["DummyDataset", "DummyDatasetMultipleDataKeys", "DummyDatasetMultipleSequenceLength"],
    "meta": ["MetaDataset"],
    "multi_proc": ["MultiProcDataset"],
    "postprocessing": ["PostprocessingDataset"],
    "sequence": ["SequenceDataset"],
    "static": ["StaticDataset"],
    "tasks": ["CopyTaskDataset", "Task12AXDataset", "TaskEpisodicCopyDataset", "TaskNumberBaseConvertDataset"],
}
CLASSES = {name: f"{__name__}.{module}:{name}" for module, names in _MODULES.items() for name in names}
