# Each target installs what it needs into .venv, at the versions in requirements.lock.
PYTHON ?= python3
DATA ?= $(or $(ENERGYSEG_DATA),../shared/data)
BIN := .venv/bin
# Bytecode is written on first import, since most modules of torch and VTK are never imported.
unexport PYTHONDONTWRITEBYTECODE
# uv ignores pip's settings, and a local wheel directory may hold a CPU build of torch.
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python \
	$(addprefix --find-links ,$(PIP_FIND_LINKS)) --constraint requirements.lock --editable
RANDOM_INPUTS := Testing/core/test_random_inputs.py \
	Testing/core/liver/test_atypical_scans.py::test_small_random_inputs_give_findings_or_input_error

# For the test host's Qt and off-screen OpenGL, and dciodvfy, by their Debian and Ubuntu names.
LIBRARIES := libdbus-1-3 libegl1 libfontconfig1 libgl1 libgl1-mesa-dri libglib2.0-0 libxkbcommon0 \
	fonts-dejavu-core dicom3tools
WINDOW_LIBRARIES := libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxcb-shape0 libxkbcommon-x11-0
APT := $(if $(filter 0,$(shell id -u)),,sudo) apt-get -qq
# Installs those packages of $(1) that are missing. Without apt-get, they are left to you.
system_install = ! command -v apt-get >/dev/null \
	|| { plan=$$(apt-get -s --no-upgrade install $(1) 2>/dev/null) && ! echo "$$plan" | grep -q ^Inst; } \
	|| { $(APT) update && $(APT) install -y --no-install-recommends $(1); }

.PHONY: demo test check-types check-bounds collect-tests gui benchmark priors docs

demo: .venv/installed
	$(BIN)/energyseg demo

# BLAS and OpenMP threads busy-wait, which would take a core from the other test process.
test: export OMP_NUM_THREADS = 1
test:
	$(MAKE) --jobs 3 .venv/installed-test .venv/libraries .venv/wheels
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) --jobs 2 --output-sync check-bounds check-types collect-tests
	$(BIN)/pytest --numprocesses 2 $(addprefix --deselect ,$(RANDOM_INPUTS))

check-types: .venv/installed-test
	$(BIN)/mypy

check-bounds: .venv/installed-test
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=.venv/bounds-checked $(BIN)/pytest $(RANDOM_INPUTS)

# Writes the bytecode of the tests' imports, which otherwise both test processes would compile.
# Errors are left to the test run.
collect-tests: .venv/installed-test .venv/libraries
	-$(BIN)/pytest --collect-only >/dev/null

gui: .venv/installed-test .venv/libraries
	@$(call system_install,$(WINDOW_LIBRARIES))
	PYTHONPATH=Testing $(BIN)/python -m host $(SCAN)

benchmark: .venv/installed-benchmark .venv/libraries
	ENERGYSEG_DATA="$(DATA)" PYTHONPATH=Testing $(BIN)/python -m benchmarks $(BENCHMARKS)

priors: .venv/installed-training
	PYTHONPATH=LiverCAD $(BIN)/python -m Training "$(DATA)/liver" -o EnergySeg/energyseg/liver/weights
	PYTHONPATH=LiverCAD $(BIN)/python -m Training.prompt "$(DATA)" -o EnergySeg/energyseg/segment/graph_cut

docs: .venv/installed
	$(BIN)/python -m energyseg.cli.reference docs

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(BIN)/uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint requirements.lock uv

.venv/libraries: | $(BIN)/python
	@$(call system_install,$(LIBRARIES))
	touch $@

# The numpy that the worker gets on a Mac, to test it against Slicer's newer one.
.venv/wheels: | $(BIN)/python
	$(BIN)/python -m pip download --quiet --only-binary :all: --dest $@.partial numpy==2.3.5
	mv $@.partial $@

.venv/installed: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) .
	touch $@

.venv/installed-%: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) ".[$*]"
	touch $@
