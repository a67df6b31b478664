BIN := .venv/bin
# uv fetches the Python that .python-version names. Where there is no uv, it is installed first.
UV := $(or $(shell command -v uv),.uv/bin/uv)

.PHONY: demo extras test test-containers lint soak constraints

demo: .venv/simulation
	$(BIN)/fedlantern demo

extras: .venv/dev

test: lint
	$(BIN)/pytest -n 2 --dist loadgroup

# Needs Docker with its compose plugin, Chromium, and the ports 8081-8083 and 8443.
test-containers: .venv/dev
	docker compose build
	$(BIN)/pytest -m containers tests/containers

soak: .venv/dev
	$(BIN)/python -m benchmarks.hospitals --kills 20 --rounds 100 --out runs/soak

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The latest release of each library. PyTorch pins its own CUDA libraries, and one that
# MLflow needs has only pre-releases.
constraints: | $(UV)
	$(UV) pip compile --quiet --all-extras --prerelease disallow --no-annotate --no-header \
	  --prerelease-package opentelemetry-semantic-conventions=allow \
	  pyproject.toml | grep -Ev '^(nvidia-|cuda-|triton=)' > constraints.txt

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/pip install --quiet uv

.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear .venv

INSTALL = $(UV) pip install --quiet --python .venv --compile-bytecode -c constraints.txt -e

.venv/simulation: .venv/pyvenv.cfg pyproject.toml constraints.txt | $(UV)
	$(INSTALL) '.[simulation]'
	touch $@

.venv/dev: .venv/pyvenv.cfg pyproject.toml constraints.txt | $(UV)
	$(INSTALL) '.[simulation,dp-sgd,onnx,mlflow,dev]'
	touch $@
