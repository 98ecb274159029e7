import json
import re


def test_a_working_machine_passes_every_check(project):
    outcome = project.attempt("doctor", "--nproc", 2, "--json")
    findings = json.loads(outcome.out)
    assert outcome.code == 0 and all(finding["passed"] for finding in findings), outcome.out
    text = "\n".join(f"{finding['check']}: {finding['text']}" for finding in findings)
    for expected in ("versions: .*TensorFlow", "CPU", "LSTM", "attention", "CTC", "bfloat16", "TCP.* ms", "Gloo.* ms"):
        assert re.search(expected, text), text
    assert "with the same bytes as without the stop" in text
