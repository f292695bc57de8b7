# Each target does all of its own set-up, into .venv.
ifneq ($(filter test check,$(MAKECMDGOALS)),)
# The tests prefer the system's build of the same Python. It is optimised, and pyenv's, for one, takes a third longer.
SYSTEM_PYTHON := /usr/bin/python$(shell python3 -c 'import sysconfig; print(sysconfig.get_python_version())')
export PYTHON ?= $(shell $(SYSTEM_PYTHON) -c 'import ensurepip' 2>/dev/null && echo $(SYSTEM_PYTHON) || echo python3)
endif
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt $(PIP_OPTIONS)
SLURM_VENV ?= .venv/slurm
SLURM_PACKAGES := slurmctld slurmd slurm-client slurmdbd munge mariadb-server iproute2
UV := uv==0.14.0
QUICK_TESTS := tests/analysis tests/claims tests/formats tests/study tests/test_docs.py \
	--ignore-glob "*_accuracy.py" --ignore tests/analysis/test_instructions_planted.py
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: study test pytest check test-slurm tools browser pprof slurm lint constraints

# With a GPU, add the CuPy that fits the driver, and NVIDIA's tools. With none, the recording needs neither.
study: .venv/.installed
	@extra=$$($(BIN)/python -c 'from gpuwhy.toolchain.doctor import cuda_extra; print(cuda_extra() or "")') && \
	if [ -n "$$extra" ]; then $(MAKE) --no-print-directory .venv/.$$extra && $(BIN)/gpuwhy tools install; fi
	$(BIN)/snakemake --cores 1 --quiet all

# The tests run the real nsys, ncu and compilers, none of which needs a GPU for that.
# They start hundreds of processes, so bytecode is kept; but only of what they import, which shortens the install.
# A file's tests stay on one worker, so that its fixtures are made once. Many tests wait, so two cores take three.
# The linters run beside the rest, so that no core waits for them. Their output is above that of the tests.
test:
	PYTHONDONTWRITEBYTECODE= $(MAKE) --no-print-directory --jobs 4 PIP_OPTIONS=--no-compile pytest lint

pytest: .venv/.torch tools browser pprof
	MAKEFLAGS= PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

# The linters, and the tests that start no workflow, browser or compiler.
check: lint .venv/.torch tools
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --quiet --numprocesses 2 --dist loadfile $(QUICK_TESTS)

# Starts a one-node Slurm that only it can reach, and stops it again. It needs root; see docs/cluster.md.
test-slurm: $(SLURM_VENV)/.installed slurm
	PYTHONDONTWRITEBYTECODE= $(SLURM_VENV)/bin/python tests/slurm/one_node.py $(SLURM_VENV)/bin/pytest tests/slurm

slurm:
	@for program in slurmctld slurmd sbatch slurmdbd munged mariadbd ip; do \
		PATH="$$PATH:/usr/sbin" command -v $$program >/dev/null || { \
		echo "$$program was not found. On Debian or Ubuntu: apt-get install $(SLURM_PACKAGES)" >&2; exit 2; }; done

tools: .venv/.dev
	$(BIN)/gpuwhy tools install nsys ncu cuobjdump nvdisasm nvcc cupti

# The pages are tested in a Chromium: the one on PATH, or else one that this puts into .venv.
browser: .venv/.dev
	$(BIN)/python tests/support/browser.py

# The samples' export is opened with Go's pprof: the one on PATH, or else conda-forge's.
pprof: tools
	$(BIN)/python tests/support/pprof.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow/Snakefile workflow/rules
	$(BIN)/lint-imports

.venv/.created:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "gpuwhy needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	@touch $@

.venv/.installed: pyproject.toml constraints.txt | .venv/.created
	$(PIP) --editable .
	@touch $@

.venv/.cuda12 .venv/.cuda13: .venv/.%: .venv/.installed
	$(PIP) --editable '.[$*]'
	@touch $@

# uv is several times faster than pip, which takes over if it fails.
# It doesn't read pip's settings, so it is left out where those name another index, or none.
.venv/.dev: pyproject.toml constraints.txt | .venv/.created
	{ ! $(BIN)/python -m pip config list | grep -qE '\.(index-url|no-index)=' && $(PIP) $(UV) && \
		$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable '.[dev]'; } || \
		$(PIP) --editable '.[dev]'
	@touch .venv/.installed $@

# The tests' PyTorch has an environment of its own, as a user's workload may, so gpuwhy's stays free of it.
# A CPU build is enough, and pip prefers one where PIP_FIND_LINKS or PIP_EXTRA_INDEX_URL offers it.
# It collects garbage seldom, which takes a quarter off each start of PyTorch.
.venv/.torch: | .venv/.created
	$(BIN)/python -m venv --without-pip .venv/torch
	$(BIN)/python -m pip --python .venv/torch/bin/python install --quiet --disable-pip-version-check --no-compile \
		--constraint constraints.txt torch==2.13.0 numpy nvtx
	echo 'import atexit, gc; gc.set_threshold(100_000); atexit.register(gc.freeze)' \
		>"$$(echo .venv/torch/lib/python*/site-packages)/collect_less.pth"
	PYTHONDONTWRITEBYTECODE= .venv/torch/bin/python -c 'import nvtx, torch.profiler'  # compiles just what is used
	@touch $@

# Snakemake imports every plugin whenever it starts, which would slow the other tests, so this one is kept apart.
$(SLURM_VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(SLURM_VENV)
	$(SLURM_VENV)/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt \
		--editable '.[slurm]' pytest
	@touch $@

# Pin the dependencies again, for every supported Python. It needs uv. NVIDIA's libraries are left to the extras,
# since CUDA 12 and 13 share some of their names.
constraints:
	printf 'cupy-cuda12x\ncupy-cuda13x\n' | uv pip compile --quiet --universal --python-version 3.11 --no-header \
		--no-annotate --extra dev --extra slurm pyproject.toml - | grep -v '^nvidia-cuda-' >constraints.txt
