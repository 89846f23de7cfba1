# Each target sets up its own environment in a .venv* folder. It needs Python 3.11 or later and a C compiler.
PYTHON ?= python3

DRIVER = $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | grep -oE '^[0-9]+' | head -n 1)
CUDA_EXTRA = $(if $(DRIVER),$(shell [ $(DRIVER) -ge 580 ] && echo '[cuda13]' || echo '[cuda12]'))
CUDA_TOOLS = .venv-cuda-tools/nvidia/cu13/bin

PLATFORMS = linux-x86_64 linux-aarch64 windows-x86_64 macos-aarch64
WHEEL_SOURCES = hatch_build.py README.md $(shell find gpuboost -name __pycache__ -prune -o -type f -print)

.PHONY: demo test lint docs serve-docs pictures kernels check-kernels check-cupy check-cupy-all benchmark
.PHONY: wheel wheels check-install check-requirements check-pythons check-windows check-arm check-image

demo: .venv-demo/.ready
	.venv-demo/bin/python examples/flights.py

test: .venv-test/.ready
	.venv-test/bin/python -m pytest -n auto --dist worksteal $(ARGS)

lint: .venv-test/.ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports --no-cache

docs: .venv-docs/.ready
	.venv-docs/bin/python -m tools.parameter_docs
	.venv-docs/bin/python -m tools.gpu_docs
	.venv-docs/bin/mkdocs build

serve-docs: .venv-docs/.ready
	.venv-docs/bin/mkdocs serve

pictures: .venv-test/.ready
	.venv-test/bin/python -m tools.pictures

kernels: .venv-kernels/.ready
	.venv-kernels/bin/python -m kernels $(ARGS)

check-kernels: .venv-kernels/.ready .venv-cuda-tools/.ready
	.venv-kernels/bin/python -m kernels --check --ptxas $(CUDA_TOOLS)/ptxas --nvdisasm $(CUDA_TOOLS)/nvdisasm $(ARGS)

check-cupy: .venv-cupy/.ready
	.venv-cupy/bin/python -m pytest -n auto --simulation=sample $(ARGS)

check-cupy-all: .venv-cupy/.ready
	.venv-cupy/bin/python -m pytest -n auto --simulation=all $(ARGS)

wheel:
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir dist .

wheels: $(PLATFORMS:%=build/wheels/%/.ready)
	.ci/need llvm-objdump llvm
	.venv-wheels/bin/python .ci/check_wheels.py build/wheels/*/*.whl
	mkdir -p dist
	cp build/wheels/*/*.whl dist

check-install:
	$(PYTHON) .ci/check_install.py

check-pythons: build/wheels/linux-x86_64/.ready
	.venv-wheels/bin/python .ci/check_platform.py pythons $(<D)/*.whl $(ARGS)

check-windows: build/wheels/windows-x86_64/.ready
	.venv-wheels/bin/python .ci/check_platform.py windows $(<D)/*.whl $(ARGS)

check-arm: build/wheels/linux-aarch64/.ready
	.venv-wheels/bin/python .ci/check_platform.py arm $(<D)/*.whl $(ARGS)

check-requirements: .venv-wheels/.ready
	.ci/check-requirements .venv-wheels/bin/uv

check-image:
	.ci/check-image $(ARGS)

benchmark: .venv-benchmark/.ready
	.venv-benchmark/bin/python -m benchmarks $(ARGS)

.venv-demo/.ready .venv-benchmark/.ready: EXTRA = $(CUDA_EXTRA)
# Many containers set this, and each process that a test starts would then compile the package's sources again.
test check-cupy check-cupy-all: export PYTHONDONTWRITEBYTECODE =
# numba compiles bytecode, so the PTX depends on the version of Python too.
.venv-kernels/.ready: PYTHON = python3.11
.venv-test/.ready: MORE_GROUPS = --group lint

build/wheels/%/.ready: .venv-wheels/.ready $(WHEEL_SOURCES)
	rm -rf $(@D)
	GPUBOOST_WHEEL_PLATFORM=$* .venv-wheels/bin/hatchling build --target wheel --directory $(@D)
	touch $@

.PRECIOUS: .venv-%/.ready
# The folder's suffix names a dependency group of pyproject.toml. pip reads groups from 25.1 on.
.venv-%/.ready: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("This needs Python 3.11 or later. Add, say, PYTHON=python3.13.")'
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet 'pip>=25.1'
	.venv-$*/bin/python -m pip install --quiet --group $* $(MORE_GROUPS) --editable '.$(EXTRA)'
	touch $@

.venv-cuda-tools/.ready: .venv-kernels/.ready
	.venv-kernels/bin/python -m pip install --quiet --upgrade --no-deps --target .venv-cuda-tools --group cuda-tools
	touch $@
