"""Datasets that hold their data in memory, generate it, or wrap other datasets. The factory imports them on demand."""

_MODULES = {
    "wrappers.combined": ["CombinedDataset"],
    "wrappers.concat": ["ConcatDataset"],
    "wrappers.concat_seqs": ["ConcatSeqsDataset"],
    "wrappers.distribute_files": ["DistributeFilesDataset"],
    "generated.dummy": ["DummyDataset", "DummyDatasetMultipleDataKeys", "DummyDatasetMultipleSequenceLength"],
    "wrappers.meta": ["MetaDataset"],
    "wrappers.multi_proc": ["MultiProcDataset"],
    "wrappers.postprocessing": ["PostprocessingDataset"],
    "sequence": ["SequenceDataset"],
    "static": ["StaticDataset"],
    "generated.tasks": [
        "CopyTaskDataset",
        "Task12AXDataset",
        "TaskEpisodicCopyDataset",
        "TaskXmlModelingDataset",
        "TaskNumberBaseConvertDataset",
    ],
}
CLASSES = {name: f"{__name__}.{module}:{name}" for module, names in _MODULES.items() for name in names}
