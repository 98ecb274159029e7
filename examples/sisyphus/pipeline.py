"""A Sisyphus pipeline of unchanged i6_core jobs, which learns to reverse made-up sentences. See README.rst."""

import os
import random
import sys

from i6_core import returnn
from i6_core.returnn.dataset import ExtractDatasetMeanStddevJob
from sisyphus import Job, Task, tk

ENGINE = {"returnn_root": tk.Path(os.path.abspath("root")), "returnn_python_exe": tk.Path(sys.executable)}
WORDS = ["</s>", "red", "green", "blue", "black", "white"]


class MakeSentencesJob(Job):
    """Write a manifest of sentences with their reversals, and the reversals by tag as references."""

    def __init__(self, count, seed):
        self.count, self.seed = count, seed
        self.out_manifest = self.output_path("sentences.csv")
        self.out_references = self.output_path("references.py")

    def tasks(self):
        yield Task("run", mini_task=True)

    def run(self):
        generator = random.Random(self.seed)
        sentences = {f"s{n}": generator.choices(WORDS[1:], k=generator.randint(1, 3)) for n in range(self.count)}
        references = {tag: " ".join(reversed(words)) for tag, words in sentences.items()}
        rows = [f"{tag},{' '.join(words)},{references[tag]}\n" for tag, words in sentences.items()]
        with open(self.out_manifest.get_path(), "w") as file:
            file.writelines(["id,data,classes\n", *rows])
        with open(self.out_references.get_path(), "w") as file:
            file.write(repr(references))


def dataset(sentences):
    vocabulary = {"vocab": {"labels": WORDS, "unknown_label": None, "seq_postfix": [0]}}
    return {
        "class": "ManifestDataset",
        "path": sentences.out_manifest,
        "columns": {"data": vocabulary, "classes": vocabulary},
    }


def model_keys():
    step = {
        "state": {"class": "rnn_cell", "unit": "lstmblock", "n_out": 48, "from": ["prev:embed", "base:summary"]},
        "prob": {"class": "softmax", "target": "classes", "loss": "ce", "from": "state"},
        "output": {"class": "choice", "target": "classes", "beam_size": 3, "initial_output": 0, "from": "prob"},
        "embed": {"class": "linear", "activation": None, "n_out": 8, "from": "output"},
        "end": {"class": "compare", "value": 0, "from": "output"},
    }
    network = {
        "encoder": {"class": "rec", "unit": "nativelstm2", "n_out": 48, "from": "data"},
        "summary": {"class": "get_last_hidden_state", "key": "h", "n_out": 48, "from": "encoder"},
        "output": {"class": "rec", "unit": step, "target": "classes", "max_seq_len": 6, "from": []},
        "decision": {"class": "decide", "only_on_search": True, "from": "output"},
    }
    labels = {"dim": len(WORDS), "sparse": True}
    return {
        "use_tensorflow": True,
        "extern_data": {"data": labels, "classes": labels},
        "network": network,
        "batch_size": 100,
    }


def py():
    train, dev, test = MakeSentencesJob(1000, seed=1), MakeSentencesJob(50, seed=2), MakeSentencesJob(50, seed=3)
    keys = {"train": dataset(train), "dev": dataset(dev), "optimizer": {"class": "adam"}, "learning_rate": 0.01}
    config = returnn.ReturnnConfig({**model_keys(), **keys})
    training = returnn.ReturnnTrainingJob(config, device="cpu", num_epochs=6, cpu_rqmt=1, mem_rqmt=1, **ENGINE)
    scores = (training.out_model_dir, training.out_learning_rates, "dev_score")
    best = returnn.GetBestTFCheckpointJob(*scores)
    best_epochs = [returnn.GetBestEpochJob(*scores, index=index).out_epoch for index in range(2)]
    average = returnn.AverageTFCheckpointsJob(training.out_model_dir, best_epochs, **ENGINE)

    search_config = returnn.ReturnnConfig({**model_keys(), "search_output_layer": "decision"})
    for name, job in {"best": best, "average": average}.items():
        search = returnn.ReturnnSearchJobV2(
            dataset(test), job.out_checkpoint, search_config, device="cpu", cpu_rqmt=1, **ENGINE
        )
        score = returnn.ReturnnComputeWERJob(search.out_search_file, test.out_references, **ENGINE)
        tk.register_output(f"wer-{name}", score.out_wer)

    prior_config = returnn.ReturnnConfig(
        {**model_keys(), "train": dataset(train), "forward_output_layer": "output/prob"}
    )
    priors = returnn.ReturnnComputePriorJobV2(average.out_checkpoint, prior_config, device="cpu", cpu_rqmt=1, **ENGINE)
    tk.register_output("priors.txt", priors.out_prior_txt_file)
    tk.register_output("dev.hdf", returnn.ReturnnDumpHDFJob(dataset(dev), cpu=1, **ENGINE).out_hdf)
    statistics = ExtractDatasetMeanStddevJob(returnn.ReturnnConfig({"train": dataset(train)}), **ENGINE)
    tk.register_output("mean", statistics.out_mean)
