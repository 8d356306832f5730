# Everything is installed inside the checkout: Python packages in .venv, and MinIO in .tools.

PYTHON ?= python3
# Arguments for pytest.
ARGS ?= -n auto --maxprocesses 8 --dist worksteal
# More extras of pyproject.toml to test with, such as "frameworks".
EXTRAS ?=

# The quick tier: no trainer, benchmark or sanitizer, and few servers.
QUICK := formats order samples reading fields stages loader sources/test_contract.py test_digests.py

BIN := $(CURDIR)/.venv/bin
MINIO := .tools/minio
C_SOURCES := $(shell find streamloader -name '*.[ch]')

# The extra with the CuPy that suits the NVIDIA driver, if there is one. CUDA 13 builds no kernels
# for cards below compute capability 7.5.
NEWEST_CUDA := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null \
	| awk '/^[0-9]/ && $$1 < 7.5 { old = 1 } END { print old ? 12 : 13 }')
CUDA := $(shell $(PYTHON) -c 'import ctypes as c; v = c.c_int(); \
	c.CDLL("libcuda.so.1").cuDriverGetVersion(c.byref(v)); \
	print(f"cuda{min(v.value // 1000, $(NEWEST_CUDA))}" if v.value >= 12000 else "")' 2>/dev/null)

# The stamp of a venv that has these extras.
with = .venv/with-$(shell echo $(1) | tr ' ' ,)

export PATH := $(PATH):$(CURDIR)/$(MINIO)/bin

.PHONY: help demo quick test lint docs minio
.NOTPARALLEL:

help:
	@echo "make demo   read generated shards from disk and S3, and save a contact sheet"
	@echo "make quick  run the quick tier of the tests"
	@echo "make test   run the tests (ARGS=... for pytest, EXTRAS=frameworks for the trainers too)"
	@echo "make lint   run ruff, clang-format, mypy and the import contracts"
	@echo "make docs   build the manual into site/"

demo: $(call with,demo $(CUDA))
	"$(BIN)/python" examples/demo.py

quick: ARGS += $(addprefix tests/,$(QUICK))
quick test: $(call with,test $(CUDA) $(EXTRAS)) minio
	PATH="$(BIN):$$PATH" pytest $(ARGS)

lint: $(call with,lint)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	git ls-files -z '*.c' '*.h' '*.cu' '*.cuh' | xargs -0 "$(BIN)/clang-format" --dry-run -Werror
	"$(BIN)/mypy" --strict -p streamloader
	"$(BIN)/lint-imports" --no-logo

docs: $(call with,docs)
	"$(BIN)/mkdocs" build --strict

minio:
	@command -v minio >/dev/null \
		|| { command -v micromamba >/dev/null && echo "Installing MinIO in $(MINIO)." \
			&& micromamba create -q -y -p "$(CURDIR)/$(MINIO)" -c conda-forge minio-server libjpeg-turbo; } \
		|| echo "MinIO is not on PATH and micromamba could not install it, so S3 tests use moto."

.venv/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
		|| { echo "Python 3.11 or later is needed. Name one: make PYTHON=python3.12 ..."; exit 1; }
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml setup.py $(C_SOURCES) | .venv/bin/pip
	@echo "Installing streamloader[$*] in .venv."
	@find streamloader -name '*.so' -delete  # or a compile that fails would leave the old one
	@"$(BIN)/python" -m pip install -q -e ".[$*]"
	@touch $@
