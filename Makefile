# Every target sets up what it needs in a local virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
MARKS ?= not thorough
PATCHES := tfengine/distributed/horovod_install/patches
NUMPY_TESTS := $(filter-out %/corpora/ %/__pycache__/,$(sort $(dir $(wildcard tests/data/*/test_*.py)))) $(wildcard tests/data/test_*.py)
# The packages of the manual's install without TensorFlow.
DATA_PAGE := docs/howto/pytorch-jax.rst
DATA_PACKAGES = $(shell sed -n 's/^ *pip install \(.*\) && pip install --no-deps \.$$/\1/p' $(DATA_PAGE))
KERNELS := tfengine/arithmetic/kernels
CPP_FILES := $(wildcard $(KERNELS)/* tfengine/distributed/transports/nccl_op/* tests/gpu/*.cc tests/arithmetic/standalone/* tests/arithmetic/avx512/*)
TF_INCLUDE = $(shell $(BIN)/python -c 'import importlib.util as u; print(u.find_spec("tensorflow").submodule_search_locations[0])')/include
CPP_WARNINGS = -std=c++17 -Wall -Wextra -Werror -isystem $(TF_INCLUDE)
# Each of these has code of its own in the kernels, which is compiled even where it cannot run.
OTHER_CPUS = $(if $(filter x86_64,$(shell uname -m)),x86-64 alderlake skylake-avx512 sapphirerapids)
# The sanitizer does not see AVX-512's masked loads and stores.
SANITIZERS = -g -fsanitize=address,undefined -fno-sanitize-recover=all $(if $(filter x86_64,$(shell uname -m)),-mno-avx512f)
# The parts whose tests take seconds, and the cheapest files of the others.
QUICK_TESTS := $(addprefix tests/,tensor network data/base data/batching data/hdf config compat promises checkpoints monitoring runner \
	arithmetic/test_kernels.py arithmetic/test_attention.py commands/test_check.py commands/test_init.py \
	commands/test_score.py inference/test_outputs.py layers/test_every_layer.py layers/test_losses.py \
	training/test_updates.py training/test_recipes.py)

.PHONY: test-quick lint-cpp test-sanitized demo docs test test-all test-cluster test-data lint format

demo: $(VENV)/.installed
	$(BIN)/python examples/morse/demo.py

test: lint docs test-data $(VENV)/.installed-horovod
	MAKEFLAGS= $(BIN)/pytest --numprocesses 2 --dist worksteal --durations 25 $(addprefix --ignore ,$(NUMPY_TESTS)) -m '$(MARKS)'

test-quick: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal --quiet $(QUICK_TESTS)

# Reads every page anew: one that is unchanged may link to one that is gone.
docs: $(VENV)/.installed-dev
	$(BIN)/sphinx-build -W --fresh-env --quiet docs build/docs

test-all:
	$(MAKE) test MARKS=

# Not part of CI. Needs root: installs Open MPI, Slurm and an ssh server, and runs them in namespaces of their own.
test-cluster: $(VENV)/.installed-dev
	PATH="$(abspath $(BIN)):$$PATH" tests/cluster/run.sh

# The data package has to work with the manual's packages alone, so its tests run where nothing else is installed.
# Where PYTHONDONTWRITEBYTECODE is set, each process that a test starts would spend a second on compiling the source.
test-data: $(VENV)-data/.installed
	$(VENV)-data/bin/python -m compileall -q tfengine layers tests/data
	$(VENV)-data/bin/pytest $(NUMPY_TESTS)

# Not part of CI. Runs the kernels' tests under AddressSanitizer and UBSan. Needs GCC on Linux.
test-sanitized: $(VENV)/.installed-dev
	$(BIN)/pytest tests/arithmetic/test_standalone.py -k sanitizers
	CXX='$(CXX) $(SANITIZERS)' XDG_CACHE_HOME='$(abspath build/sanitized)' TF_ENABLE_ONEDNN_OPTS=0 ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	$(BIN)/pytest --capture=sys tests/arithmetic/test_kernels.py tests/arithmetic/test_attention.py -m 'not thorough' -k 'not compiler'

# Warnings are errors only here, so that a new warning of a user's compiler does not stop a training.
lint-cpp: $(VENV)/.installed-dev
	$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)
	$(BIN)/python tools/lint_kernels.py $(CPP_WARNINGS)
	$(CXX) $(CPP_WARNINGS) -DNDEBUG -I$(KERNELS) -fsyntax-only $(filter %.cc,$(CPP_FILES))
	clang++ $(CPP_WARNINGS) $(addprefix -march=,$(lastword $(OTHER_CPUS))) -S $(KERNELS)/ops.cc -o /dev/null
	for cpu in $(OTHER_CPUS); do $(CXX) $(CPP_WARNINGS) -march=$$cpu -S $(KERNELS)/ops.cc -o /dev/null || exit; done
	aarch64-linux-gnu-g++ $(CPP_WARNINGS) -fsyntax-only $(KERNELS)/ops.cc

lint: lint-cpp $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p tfengine
	$(BIN)/mypy tools/*.py tools/published/*.py $(filter-out %/rf_cases.py,$(wildcard tools/peer_suite/*.py))
	$(BIN)/lint-imports --no-logo

format: $(VENV)/.installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CPP_FILES)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml setup.py | $(BIN)/python
	$(BIN)/pip install --editable .
	touch $@

# pip would compile every file, on one core. Nearly a third are never imported, and a few are for a newer Python.
$(VENV)/.installed-dev: pyproject.toml setup.py | $(BIN)/python
	$(BIN)/pip install --no-compile --editable '.[all,dev]'
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x '/site-packages/(.*/tests|transformers/models/(?!auto/)[^/]*)/' $(VENV)/lib || true
	touch $@ $(VENV)/.installed

# The wheel is cached for the user, so it is built once for each version of TensorFlow and of the patches.
$(VENV)/.installed-horovod: $(VENV)/.installed-dev $(wildcard $(PATCHES)/*.py $(PATCHES)/added/*.*)
	MAKEFLAGS= $(BIN)/tfengine install-horovod
	touch $@

$(VENV)-data/.installed: pyproject.toml setup.py $(DATA_PAGE)
	$(PYTHON) -m venv --clear $(VENV)-data
	$(VENV)-data/bin/pip install $(DATA_PACKAGES) pytest
	$(VENV)-data/bin/pip install --no-deps --editable .
	touch $@
