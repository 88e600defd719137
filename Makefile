# make         regenerate what is out of date in notebooks/ and figures/, and show the scorecard
# make test    ruff, mypy, pytest and nbval
# make check   nbval alone: do the notebooks still print what they have stored?
# make lab     open the notebooks in JupyterLab
# make book    the notebooks and the manual as a static site, in build/book/
# make bench   the timings; NAME=maximum runs tests/benchmarks/bench_maximum.py alone
# make pins    choose the versions in requirements.txt anew, after a change to pyproject.toml
# make clean   remove build/, so that the next make runs every notebook

PYTHON ?= python3
JOBS ?= 2
BIN := .venv/bin
NAME :=

# Only a plain `make` runs in parallel: `make check all` must check before it regenerates.
ifeq ($(filter-out all,$(MAKECMDGOALS)),)
MAKEFLAGS += --jobs=$(JOBS)
endif

export OMP_NUM_THREADS := 1
export OPENBLAS_NUM_THREADS := 1
export MKL_NUM_THREADS := 1

# A stamp is the list of files that its notebook wrote.
STAMPS := $(patsubst notebooks/%.ipynb,build/stamps/%,$(sort $(wildcard notebooks/*.ipynb)))
INTRODUCTION := $(filter build/stamps/00_%,$(STAMPS))
INPUTS := $(shell find tubelib data -type f ! -name '*.pyc' ! -name '*.md' ! -path '* *' ! -path '*/.*')
PYTEST := $(BIN)/python -m pytest -q

.PHONY: all test unit-test type-check check lab book bench pins clean
.SECONDEXPANSION:
.SUFFIXES:

all: $(STAMPS)

$(STAMPS): build/stamps/%: notebooks/%.ipynb $(INPUTS) .venv/with-test $$(shell cat $$@ 2>/dev/null)
	@mkdir -p $(@D) && rm -f $@
	@$(BIN)/python -m tubelib reproduce $* --record $@

$(INTRODUCTION): $(filter-out $(INTRODUCTION),$(STAMPS)) | build/stamps/guide

build/stamps/guide: docs/guide.md docs/book/pictures.py $(INPUTS) .venv/with-test $$(shell cat $$@ 2>/dev/null)
	@mkdir -p $(@D) && rm -f $@
	@echo "Drawing the pictures of docs/guide.md"
	@$(BIN)/python docs/book/pictures.py && ls figures/guide/* > $@

# An output that has gone missing puts its notebook out of date.
figures/%: ;

# nbval uses one core, so it runs beside pytest.
test: .venv/with-test
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	@$(MAKE) --no-print-directory --jobs=$(JOBS) unit-test type-check check

unit-test: .venv/with-test
	$(PYTEST) --numprocesses=$(JOBS) --dist=loadfile

type-check: .venv/with-test
	$(BIN)/python -m mypy tubelib

# One notebook at a time: kernels that nbval starts together can pick the same port.
check: .venv/with-test
	env -u MPLBACKEND PYTHONPATH="$(CURDIR)" PYTHONHASHSEED=0 TQDM_DISABLE=1 \
	$(PYTEST) --nbval --nbval-current-env --nbval-cell-timeout=600 notebooks/*.ipynb

lab: .venv/with-lab
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter lab --notebook-dir=. notebooks/00_introduction.ipynb

book: .venv/with-test
	$(BIN)/python docs/book/build.py

bench: .venv/with-test
	$(BIN)/python tests/benchmarks/run.py $(NAME)

pins: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --upgrade --python-version 3.15 --quiet \
	--no-annotate --custom-compile-command "make pins" -o requirements.txt

clean:
	rm -rf build

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("tubelib needs Python 3.15 or later; name one, as in: make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

# uv is ten times faster than pip, but does not read pip's settings for a mirror or a proxy.
.venv/with-test .venv/with-lab: .venv/with-%: pyproject.toml requirements.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -c requirements.txt -e ".[$*]" \
	|| $(BIN)/python -m pip install --quiet -c requirements.txt -e ".[$*]"
	@touch $@
