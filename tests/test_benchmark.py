"""The benchmark's method, without timing an engine."""

import json
import runpy
import sys

import psutil
import pytest
from benchmarks import inference, training, workload_data
from benchmarks.machine import Machine
from benchmarks.operations import gigaflop_of
from benchmarks.timing import Bench, Failed, workload_file
from benchmarks.turns import Rounds, take_turns

# The pause reaches an engine a moment after its line, so this one waits until it is continued.
ENGINE = """
import signal, sys
name, rounds, status = sys.argv[1:]
for number in range(int(rounds)):
    print(name, end="", file=open("order", "a"), flush=True)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT])
    print(f"some chatter\\nepoch {number + 1} train: done")
    signal.sigwait([signal.SIGCONT])
print("the end of", name)
sys.exit(int(status))
"""


def engine(name, rounds=3, status=0):
    return [sys.executable, "-c", ENGINE, name, str(rounds), str(status)]


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path, 2, {})


def test_engines_take_turns_and_the_first_round_is_not_counted(bench):
    order = bench.work / "order"
    results = take_turns(bench, {"a": engine("a"), "b": engine("b")}, lambda: order.write_text(order.read_text() + "."))
    assert order.read_text() == "abab.ab."
    for name, rounds in results.items():
        assert len(rounds.seconds) == 2 and rounds.megabytes > 1 and rounds.output.endswith(f"the end of {name}\n")


@pytest.mark.parametrize("fault", [{"rounds": 2}, {"status": 3}])
def test_an_engine_that_fails_is_reported_and_leaves_no_paused_process(bench, fault):
    before = set(psutil.Process().children())
    with pytest.raises(Failed, match="the end of a"):
        take_turns(bench, {"a": engine("a", **fault), "b": engine("b")})
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    ("workload", "peers", "rate", "verdict"),
    [
        ("blstm", {"PyTorch": [2.9, 5, 9]}, 200, "met"),
        ("blstm", {"PyTorch": [2.7, 5, 9]}, 200, "MISSED"),
        ("blstm", {"PyTorch": [2.7, 5, 9]}, 117, "met"),
        ("g2p_attention", {"RETURNN": [7, 13, 9], "PyTorch": [3, 6, 3]}, 200, "met"),
        ("g2p_attention", {"RETURNN": [7, 13, 9], "PyTorch": [2, 4, 3]}, 100, "MISSED"),
    ],
)
def test_a_bar_is_judged_by_the_median_round_and_the_best_rate(bench, workload, peers, rate, verdict):
    machine = Machine(bench, "")
    machine.rates = {"NumPy": [50, 60], "PyTorch": [rate, 70]}
    results = {name: Rounds(seconds) for name, seconds in ({"tfengine": [2, 4, 3]} | peers).items()}
    assert training.speed_row(workload, results, 300, machine).endswith(f"| {verdict}")


def test_forcing_avx2_switches_bfloat16_off(bench, monkeypatch):
    monkeypatch.setenv("CXX", "g++")
    machine = Machine(bench, "model name\t: Some CPU\nflags\t\t: fpu avx2 fma avx512f avx512_bf16\n")
    assert machine.has_bfloat16 and machine.describe().endswith("with avx2 fma avx512f avx512_bf16")
    assert machine.force_avx2()["CXX"] == "g++ -mno-avx512f"
    assert machine.describe().endswith("with avx2 fma; switched off: avx512f avx512_bf16")
    assert "not timed" in next(training.bfloat16(bench, machine))


def test_word_errors_ignore_case_and_punctuation():
    assert inference.word_error(["It's on. Press one", "Bye"], [" it's on, press two!", "BYE"]) == pytest.approx(20)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmark")
    for part in ("train", "dev"):
        (folder / f"{part}.txt").write_text("CAT K AE T\n")
    workload_data.write_all(folder, folder, short=True)
    return folder


@pytest.mark.parametrize("workload", training.FULL_SIZE)
def test_pytorch_has_the_same_model_and_the_counted_arithmetic(project, data, monkeypatch, workload):
    import torch

    monkeypatch.chdir(data)
    outcome = project.attempt("check", workload_file(workload), "--json")
    assert outcome.code == 0, outcome.out
    ours = sum(row["parameters"] or 0 for row in json.loads(outcome.out)["networks"]["training"])
    make_model, _, make_epoch = runpy.run_path(workload_file("torch_peer"))["WORKLOADS"][workload]
    with torch.device("meta"):
        model = make_model()
    assert sum(weight.numel() for weight in model.parameters()) == pytest.approx(ours, rel=0.005)
    # Most of the arithmetic is six operations for each weight and frame. Attention and the front end add to that.
    weights = sum(weight.numel() for weight in model.parameters())
    weights -= sum(part.weight.numel() for part in model.modules() if isinstance(part, torch.nn.Embedding))
    frames = sum(int((x != -1).reshape(*x.shape[:2], -1).any(-1).sum()) for x, _ in make_epoch())
    least = 6 * weights * frames / (4 if workload == "conformer" else 1) / 1e9
    assert 0.98 * least < gigaflop_of(workload, data) < 1.25 * least
