import json
import re

from tfengine.doctor import checks
from tfengine.doctor.findings import Finding


def test_a_sound_machine_passes_every_check(project):
    outcome = project.attempt("doctor", "--nproc", 2, "--json")
    findings = json.loads(outcome.out)
    assert outcome.code == 0 and all(finding["passed"] for finding in findings), outcome.out
    text = "\n".join(f"{finding['check']}: {finding['text']}" for finding in findings)
    for expected in ("versions: .*TensorFlow", "CPU", "LSTM", "attention", "CTC", "bfloat16", "TCP.* ms", "Gloo.* ms"):
        assert re.search(expected, text), text
    assert "resumed to the bytes of an unbroken run" in text


def test_cards_that_crash_fail_with_a_remedy(project, monkeypatch, mock_gpus):
    """The first kernel on a mock GPU is a segmentation fault, as with a bad driver."""
    for name, value in {**mock_gpus, "MOCK_GPUS": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(checks, "_check_transports", lambda _: [Finding("all-reduce", "left to the test above")])
    outcome = project.attempt("doctor")
    assert outcome.code == 1 and "GPU 0 (mock)" in outcome.out
    assert re.search(r"FAILED +device +its process crashed with SIG\w+\n +Update the NVIDIA driver", outcome.out)
    assert re.search("FAILED +training", outcome.out) and "checks failed" in outcome.out
