"""The table of commands.

Each command has a module in `subcommands` with `add_arguments(parser)` and `run(options)`, which returns the exit
status. That module only parses and prints, and leaves the work to `tfengine.commands` or `tfengine.runner`. It imports
the engine inside `run`, so that `--help` is quick.
"""

from typing import NamedTuple


class Command(NamedTuple):
    """One row of the table: the command's help texts, its module in `subcommands`, and what it needs."""

    summary: str
    example: str
    module: str
    takes_overrides: bool = True
    """Whether ++KEY VALUE is allowed. The pairs arrive as `options.overrides`."""
    uses_gpu: bool = False
    """If False, all GPUs are hidden from TensorFlow."""


COMMANDS = {
    "init": Command("write a config that fits your data", "ctc --data train.csv", "init", takes_overrides=False),
    "check": Command("report all errors in a config, and list its layers", "config.py --json", "check"),
    "inspect": Command("describe a config's datasets, an HDF file or a checkpoint", "config.py --samples 5", "inspect"),
    "train": Command("train the network, or resume its training", "config.py ++num_epochs 20", "task", uses_gpu=True),
    "plot": Command(
        "draw learning curves, attention weights or the network", "config.py -o curves.png", "plot", uses_gpu=True
    ),
    "average": Command("average the best or the last checkpoints", "config.py --best 3", "average"),
    "eval": Command(
        "evaluate a checkpoint on dev, eval and eval_datasets", "config.py ++load_epoch 20", "task", uses_gpu=True
    ),
    "forward": Command(
        "compute the network's output for each sequence",
        "config.py ++forward_data dev ++output_file out.hdf",
        "task",
        uses_gpu=True,
    ),
    "search": Command(
        "find the best hypotheses for each sequence",
        "config.py ++search_data dev ++search_output_file best.txt",
        "task",
        uses_gpu=True,
    ),
    "score": Command(
        "compare hypotheses with references: error rates, BLEU, accuracy or F1",
        "best.txt dev.csv --examples 5",
        "score",
    ),
    "ngram": Command("estimate an n-gram model for the search of a CTC model", "config.py -o lm.arpa", "ngram"),
    "tune-lm": Command(
        "choose the weights of a language model on dev", "config.py ++search_lm lm.arpa", "tune_lm", uses_gpu=True
    ),
    "dump": Command(
        "store one of the config's datasets as an HDF file", "config.py ++dump_data dev ++output_file dev.hdf", "task"
    ),
    "predict": Command(
        "print the model's result for each file or text", 'config.py a.wav "some text"', "predict", uses_gpu=True
    ),
    "align": Command(
        "find the times of the words of known transcripts", "config.py test.csv -o test.ctm", "align", uses_gpu=True
    ),
    "generate": Command(
        "continue a prompt with a language model", "config.py Once --max-tokens 40", "generate", uses_gpu=True
    ),
    "export": Command(
        "export the model as SavedModel or ONNX, or for Transformers", "config.py --output model.onnx", "export"
    ),
    "profile": Command(
        "time a few training steps, layer by layer", "config.py --steps 10 --trace trace.json", "profile", uses_gpu=True
    ),
    "returnn-root": Command(
        "write a folder that Sisyphus jobs can use as returnn_root",
        "~/tfengine-root",
        "returnn_root",
        takes_overrides=False,
    ),
    "doctor": Command(
        "check the installation and the hardware, in about a minute",
        "--nproc 4",
        "doctor",
        takes_overrides=False,
        uses_gpu=True,
    ),
    "build-kernels": Command(
        "compile the kernels for this CPU now, rather than on first use", "", "build_kernels", takes_overrides=False
    ),
    "install-horovod": Command(
        "build, test and install Horovod for the installed TensorFlow",
        "--mpi",
        "install_horovod",
        takes_overrides=False,
    ),
}
