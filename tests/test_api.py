"""`tfengine.train` and `tfengine.load`, called from another program."""

import builtins
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import tfengine
from tfengine.errors import CheckpointError, UserError

FRAMES = np.eye(3, dtype="float32")
CONFIG = {
    "extern_data": {"data": {"dim": 3}, "classes": {"dim": 3, "sparse": True}},
    "train": [{"data": FRAMES, "classes": np.array([2, 0, 1], "int32")}] * 4,
    "network": {"output": {"class": "softmax", "loss": "ce", "from": "data"}},
    **{"batch_size": 3, "num_epochs": 2, "learning_rate": 1.0, "model": "out/model"},
}


def state_of_process():
    return builtins.__import__, signal.getsignal(signal.SIGINT), tf.executing_eagerly(), float(tf.ones([]) + 1)


def test_twice_in_one_process_and_off_the_main_thread(project):
    before = state_of_process()
    with pytest.raises(UserError, match=r'"learning_rat": is unknown.* Did you mean "learning_rate"'):
        tfengine.train({**CONFIG, "learning_rat": 3})
    first = tfengine.train(CONFIG)
    with ThreadPoolExecutor(1) as thread:
        epochs = thread.submit(tfengine.train, {**CONFIG, "num_epochs": 3}).result()
        early, late = (thread.submit(tfengine.load, CONFIG, epoch=epoch).result() for epoch in (1, 3))
    assert [epoch["epoch"] for epoch in epochs] == [1, 2, 3]
    assert epochs[2]["train_score"] < epochs[0]["train_score"] == pytest.approx(first[0]["train_score"])
    assert "model.001" in repr(early) and late.predict([FRAMES, FRAMES[:1]]) == ["2 0 1", "2"]
    early.close()
    assert late.predict(FRAMES[::-1]) == "1 0 2" and state_of_process() == before
    with pytest.raises(UserError, match="closed"):
        early.predict(FRAMES)
    with pytest.raises(CheckpointError, match="saved epochs 1, 2, 3"):
        tfengine.load(CONFIG, epoch=7)


def test_an_interrupt_saves_and_is_raised_as_usual(project, request):
    # A suite that was started in the background inherits an ignored SIGINT.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    def interrupting(epoch, **_):
        if epoch == 2:
            signal.raise_signal(signal.SIGINT)
        return CONFIG["network"]

    with pytest.raises(KeyboardInterrupt, match="Repeat the call to resume"):
        tfengine.train({**CONFIG, "num_epochs": 5, "get_network": interrupting})
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert len(tfengine.train({**CONFIG, "num_epochs": 3})) == 3
