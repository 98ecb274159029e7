"""The graph cache: a second run builds nothing, and any change gives what a run without the cache gives."""

import concurrent.futures
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tfengine
from tests.inference.test_generate import BIGRAMS, WORDS
from tfengine.errors import NetworkError
from tfengine.files import cache_folder
from tfengine.inference.graph_cache import keys, store
from tfengine.inference.graph_cache.content_hash import content_hash
from tfengine.runtime.model import Model
from tfengine.tensor import Dim

BASE = """\
import functools, os
import numpy as np
import tensorflow as tf

extern_data = {"data": {"dim": 2}}
allow_random_model_init = True
network = {"output": {"class": "linear", "n_out": 2, "from": "data"}}
def formula(code, **options):
    network["output"] = {"class": "eval", "eval": code, "from": "data", **options}
"""
X = np.array([[1.0, 2.0], [3.0, -4.0]], np.float32)


@pytest.fixture
def builds(project, monkeypatch):
    """Switch on a cache in the test's folder. The list grows with each network that is built."""
    monkeypatch.setenv(store.SWITCH, "1")
    monkeypatch.setattr(store, "cache_folder", lambda: project.folder / "cache")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    calls, emit = [], Model.emit
    monkeypatch.setattr(Model, "emit", lambda *given, **options: calls.append(1) or emit(*given, **options))
    return calls


def entries():
    return sorted(Path("cache/graphs").glob("*"))


def predict(code="", x=X):
    Path("config.py").write_text(BASE + code)
    with tfengine.load("config.py") as model:
        return model.predict(x)


def test_a_second_run_of_each_command_builds_nothing(project, builds):
    project.configure(base=BIGRAMS % WORDS)
    commands = [("predict", "a b"), ("generate", "a", "--count", 4, "--max-tokens", 5)]
    first = [project.run(*command).out for command in commands]
    assert [project.run(*command).out for command in commands] == first
    assert project.run("generate", "b", "--top-k", 2).out.startswith("b")
    assert len(builds) == len(entries()) == 2
    assert [path.stat().st_mode & 0o777 for path in (Path("cache/graphs"), *entries())] == [0o700, 0o600, 0o600]


def test_checkpoints_share_a_graph_without_weights(project, builds):
    project.configure(
        'network["hidden"] = {"class": "linear", "n_out": 4, "from": "data"}; forward_output_layer = "hidden"'
    )
    project.run("train")
    builds.clear()
    for epoch in (1, 2):
        with tfengine.load("config.py", epoch) as model:
            found = model.predict(np.eye(6, dtype=np.float32))
        weights = project.checkpoint(f"out/model.00{epoch}")
        np.testing.assert_allclose(found, weights["hidden/W"] + weights["hidden/b"], atol=1e-6)
    assert len(builds) == 1
    assert project.checkpoint("out/model.001")["hidden/W"].tobytes()[:8] not in entries()[0].read_bytes()


SCALED = """
@register_layer_class
class Scaled(Layer):
    layer_class = "scaled"
    factor: float = {default}
    def infer(self, x, ctx): return Plan(output=x)
    def emit(self, plan, x, ctx): return self.factor * self.more() * x.raw_tensor
    def more(self): return {more}
"""
MULTIPLIERS = {
    "formula": "from helper import N; formula(f'source(0) * {N}')",
    "eval_locals": "from helper import N; formula('source(0) * n', eval_locals={'n': np.full(2, N, 'float32')})",
    "global": "from helper import N; formula(lambda source: tf.nn.relu(source(0)) * N + tf.minimum(source(0), 0) * N)",
    "closure": "import helper; formula((lambda n: lambda source: source(0) * n)(helper.N))",
    "default": "import helper; formula(lambda source, n=helper.N: source(0) * n)",
    "partial": "import helper; formula(functools.partial(lambda n, source: source(0) * n, helper.N))",
    "module": "import helper; formula(lambda source: source(0) * [helper][0].N)",
    "code": "from helper import times; formula(times)",
    "object": "from helper import settings; formula(lambda source: source(0) * settings.n)",
    "class default": "import by_default; network['output'] = {'class': 'scaled', 'from': 'data'}",
    "class method": "import by_method; network['output'] = {'class': 'scaled', 'from': 'data'}",
}
HELPER = """
import math
N = {n}
def times(source):
    import numpy
    return source(0) * math.sqrt(numpy.square({n}))
class Settings:
    def __init__(self, n): self.n = n
settings = Settings(N)
"""


@pytest.mark.parametrize("code", MULTIPLIERS.values(), ids=MULTIPLIERS)
def test_a_change_outside_the_config_gives_a_new_graph(builds, code):
    imports = "from tfengine.layers import Layer, Plan, register_layer_class"
    for n, num_builds in ((2, 1), (3, 2), (2, 2)):
        Path("helper.py").write_text(HELPER.format(n=n))
        Path("by_default.py").write_text(imports + SCALED.format(default=float(n), more=1))
        Path("by_method.py").write_text(imports + SCALED.format(default=1.0, more=n))
        np.testing.assert_array_equal(predict(code), n * X)
        assert len(builds) == num_builds


UNKEYED = {
    "open": "formula(lambda source: source(0) * float(open('n.txt').read()))",
    "open in a formula": "formula('source(0) * float(open(\"n.txt\").read())')",
    "numpy": "formula(lambda source: source(0) * float(np.loadtxt('n.txt')))",
    "gfile": "formula('source(0) * float(tf.io.gfile.GFile(\"n.txt\").read())')",
    "path": "import pathlib; p = pathlib.Path('n.txt'); formula(lambda source: source(0) * float(p.read_text()))",
    "environment": "formula(lambda source: source(0) * float(os.environ['FACTOR']))",
    "getattr": "import helper; formula(lambda source: source(0) * getattr(helper, 'N'))",
    "import": "def f(source):\n    import helper\n    return source(0) * helper.N\nformula(f)",
    "config": "from helper import N; formula(lambda source: source(0) * config.int('N'))",
    "network's config": "from helper import N; formula('source(0) * self.network.get_config().int(\"N\")')",
    "wrapper": "import helper; formula(lambda source: helper.wrapper(source(0)))",
    "python op": "from helper import N; formula(lambda source: tf.numpy_function(lambda x: x * N, [source(0)], 1))",
}


@pytest.mark.parametrize("code", UNKEYED.values(), ids=UNKEYED)
def test_code_that_may_read_anything_is_not_cached(builds, monkeypatch, code):
    for n in (2, 3):
        Path("n.txt").write_text(str(n))
        wrapper = "import functools, tensorflow as tf; wrapper = functools.wraps(tf.abs)(lambda x: N * x)"
        Path("helper.py").write_text(f"N = {n}; {wrapper}")
        monkeypatch.setenv("FACTOR", str(n))
        np.testing.assert_array_equal(predict(code), n * X)
    assert not entries()


@pytest.mark.parametrize(
    "code",
    [
        "seen = []; formula(lambda source: seen.append(1) or source(0))",
        "formula('source(0) + tf.random.gamma([], 1.0)')",
        "network['output'] = {'class': 'dot', 'from': ['data', 'data'], 'reduce': 'F', 'debug': True}",
        "network['output'] = {'class': 'print', 'from': 'data'}",
    ],
)
def test_a_graph_that_an_import_would_not_reproduce_is_not_stored(builds, code):
    predict(code)
    assert not entries()


def test_overrides_and_the_back_end_are_part_of_the_key(project, builds):
    project.configure("width = 2; network['output']['n_out'] = width", base=BASE)
    variants = [(), ("++width", 3), ("++native_kernels", False), ("++batch_invariant", False), ("++random_seed", 1)]
    variants.append(("++quantize", "int8"))
    np.save("x.npy", X)
    first = [project.run("predict", "x.npy", *variant).out for variant in variants]
    assert [project.run("predict", "x.npy", *variant, "++log_verbosity", 2).out for variant in variants] == first
    assert len(builds) == len(variants)


def test_the_source_is_part_of_the_key(project, builds, monkeypatch):
    (source := project.folder / "source").mkdir()
    monkeypatch.setattr(keys, "_SOURCE_FOLDER", source)
    for text, imported_at, num_entries in (("a", 2**63, 1), ("b", 2**63, 2), ("c", 0, 2)):
        (source / "module.py").write_text(text)
        keys._hash_of_files.cache_clear()
        monkeypatch.setattr(keys, "IMPORT_TIME_NS", imported_at)
        predict()
        assert len(entries()) == num_entries
    assert len(builds) == 3


def test_dims_count_by_which_are_equal():
    one, other = Dim(2), Dim(2)
    assert content_hash([one, one.copy()]) == content_hash([other, other.copy()]) != content_hash([one, other])


TWO_COMMANDS = """
import sys
from tfengine.cli.main import main
assert main(["generate", "config.py", "a", "--max-tokens", "9"]) == 0
assert "tensorflow" not in sys.modules, "a cached graph uses a name of TensorFlow that backend/private.py lacks"
assert main(["predict", "config.py", "a b"]) == 0
"""


def test_another_process_imports_all_of_tensorflow_only_to_build(project, builds):
    Path("rows.csv").write_text("text\na b c\n")
    network = BIGRAMS[BIGRAMS.index("vocab =") :] % WORDS
    project.configure(
        """
        unit["embedded"] = {"class": "linear", "n_out": 4, "from": "prev:output"}
        unit["limited"] = {"class": "eval", "eval": "tf.nn.relu(source(0))", "from": "embedded"}
        model, num_epochs = "out/model", 1
        """,
        base=network,
    )
    project.run("train")
    generated = project.run("generate", "a", "--max-tokens", 9).out
    Path("xdg").mkdir()
    Path("xdg/tfengine").symlink_to("../cache")
    for library in cache_folder().glob("kernels-*.so"):  # so that it compiles nothing
        Path("cache", library.name).symlink_to(library)
    environment = {**os.environ, "XDG_CACHE_HOME": str(project.folder / "xdg")}
    done = subprocess.run([sys.executable, "-c", TWO_COMMANDS], env=environment, capture_output=True, text=True)
    builds.clear()
    assert done.stdout == generated + project.run("predict", "a b").out, done.stderr
    assert not builds


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("network['output'] = {'class': 'squeeze', 'axis': 'T', 'from': 'data'}", "does not have size 1"),
        ("formula('tf.debugging.check_numerics(source(0) / 0, \"a\")')", 'layer "output" failed'),
    ],
)
def test_errors_name_their_layer_as_in_a_built_graph(builds, code, message):
    errors = []
    for _ in range(2):
        with pytest.raises(NetworkError, match=message) as raised:
            predict(code)
        errors.append(str(raised.value))
    assert errors[0] == errors[1] and len(builds) == 1


def test_a_bad_entry_is_replaced(builds, monkeypatch):
    expected = predict()
    (entry,) = entries()
    good = entry.read_bytes()
    predict("formula('source(0)')")
    (other,) = set(entries()) - {entry}
    damages = [
        lambda: entry.write_bytes(b""),
        lambda: entry.write_bytes(good[:-1] + bytes([good[-1] ^ 1])),
        lambda: other.replace(entry),
        lambda: entry.chmod(0o666),
        lambda: entry.unlink() or os.mkfifo(entry),
        lambda: store.write_entry(entry.stem, good[32:].replace(b"Identity", b"NoSuchOp")),
    ]
    for damage in damages:
        damage()
        builds.clear()
        for _ in range(2):
            np.testing.assert_array_equal(predict(), expected)
        assert len(builds) == 1
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert store.read_entry(entry.stem) is None


def test_the_cache_may_be_unwritable_or_off(project, builds, monkeypatch):
    Path("cache").write_text("a file in the folder's place")
    np.testing.assert_array_equal(predict("formula('source(0)')"), X)
    Path("cache").unlink()
    monkeypatch.setenv(store.SWITCH, "0")
    predict()
    assert not Path("cache").exists()
    monkeypatch.setenv(store.SWITCH, "off")
    assert 'TFENGINE_GRAPH_CACHE is "off"' in project.error("predict", "1 2")


def test_the_least_recently_used_entries_go(builds, monkeypatch):
    monkeypatch.setattr(store, "MAX_BYTES", 4000)
    for age, key in enumerate("abcd"):
        store.write_entry(key, bytes(900))
        os.utime(f"cache/graphs/{key}.graph", (age, age))
    store.read_entry("a")
    store.write_entry("e", bytes(900))
    store.write_entry("large", bytes(1001))
    assert [path.stem for path in entries()] == ["a", "c", "d", "e"]


def test_readers_see_whole_entries_while_others_write(builds):
    contents = [bytes([number]) * 100_000 for number in range(40)]

    def write_and_read(content):
        store.write_entry("key", content)
        return store.read_entry("key")

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, contents)) <= set(contents)
    assert [path.name for path in entries()] == ["key.graph"]
