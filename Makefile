PYTHON ?= python3
BIN := .venv/bin
# A command that everything which starts Ray runs under, such as a network sandbox.
RUN ?=
# The tests start hundreds of processes, which must not each compile raydata again.
unexport PYTHONDONTWRITEBYTECODE
PARALLEL ?= -n 2 --dist loadgroup --no-loadscope-reorder

KERNEL := $(sort $(shell find raydata/media/native -name '*.[ch]'))

.PHONY: help install demo test check lint bench constraints docs lowest

help:
	@echo "make demo    build a small dataset and read it back"
	@echo "make test    run all the tests"
	@echo "make check   lint, and the quick tests: no Ray, models, buckets or released datasets"
	@echo "make lint    ruff, mypy, import-linter, clang-format and the compilers' warnings"
	@echo "make docs    build the manual in site/, and fail on any broken link"
	@echo "make lowest  the main job from a wheel, with the lowest versions that we allow"
	@echo "make fuzz    the kernel under sanitizers: [FUZZ_SECONDS=10] [FUZZ_SEED=1]"
	@echo "make arm     the kernel built for ARM, under qemu: the same bytes as here"
	@echo "make bench   raydata beside its peers: PHOTOS=folders VIDEOS=folders [JOBS=...]"

.venv/installed: pyproject.toml constraints.txt setup.py $(KERNEL)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

# What some tests need beyond Python. Where one cannot be had, its tests are skipped.
.venv/test-parts: .venv/installed
	-command -v weed || test -x .tools/bin/weed || micromamba create -q -y -p $(CURDIR)/.tools -c conda-forge seaweedfs
	-$(BIN)/python -c "from raydata.stages.text import TextEncoder; TextEncoder('google-t5/t5-small')"
	-$(BIN)/python -c "import transformers as t; [kind.from_pretrained('facebook/dinov2-small') for kind in (t.AutoModel, t.AutoImageProcessor)]"
	-$(BIN)/python -c "import transformers as t; [kind.from_pretrained('HuggingFaceTB/SmolVLM-256M-Instruct') for kind in (t.AutoConfig, t.AutoProcessor)]"
	touch $@

install: .venv/test-parts

demo: .venv/installed
	$(RUN) $(BIN)/python jobs/demo.py

test: install
	$(RUN) $(BIN)/python -m pytest $(PARALLEL)

check: install lint
	$(RUN) $(BIN)/python -m pytest $(PARALLEL) -m "not ray and not slow"

lint: .venv/installed lint-c
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/mkdocs build --strict

# The wheel is built from the sdist, and installed where it cannot see the checkout.
lowest:
	rm -rf build/lowest
	$(PYTHON) -m venv build/lowest/env
	$(PYTHON) tests/packaging/lowest.py > build/lowest/constraints.txt
	build/lowest/env/bin/pip install --quiet build
	build/lowest/env/bin/pyproject-build --outdir build/lowest . > build/lowest/build.log
	build/lowest/env/bin/pip install --quiet -c build/lowest/constraints.txt build/lowest/*.whl
	$(RUN) build/lowest/env/bin/python tests/packaging/main_job.py

include tests/fuzz/checks.mk

bench: install
	$(BIN)/python -m benchmarks.environments
	$(RUN) $(BIN)/python -m benchmarks $(JOBS) $(if $(PHOTOS),--photos $(PHOTOS)) $(if $(VIDEOS),--videos $(VIDEOS)) $(FLAGS)

# Pin what is installed now. CUDA's packages follow from torch, and differ by platform.
constraints:
	$(BIN)/python -m pip freeze --exclude-editable | grep -viE '^(nvidia|cuda|triton|py-spy)' > constraints.txt
