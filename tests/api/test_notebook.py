import ast

import nbclient
import nbformat

from tests.paths import ROOT


def test_the_notebook_runs_in_a_kernel_and_its_models_learn(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(ROOT / "examples/python_api.ipynb", 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    nbclient.execute(notebook, cwd=tmp_path)

    def shown(source):
        (cell,) = [cell for cell in cells if source in cell.source]
        return cell.outputs[-1].get("text") or cell.outputs[-1].data["text/plain"]

    assert ast.literal_eval(shown('"accuracy", "f1"'))["accuracy"] > 0.9
    assert shown("the dog sees") == "['DET', 'NOUN', 'VERB', 'DET', 'NOUN'] 1.0\n"
    assert ast.literal_eval(shown("count=3"))[0] == ["cba", "baac"]
