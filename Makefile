PROFILE ?= ocr
VENV ?= .venv
BIN := $(VENV)/bin
WITH_TORCH := $(BIN)/python scripts/with_cpu_torch.py ocr
export PROFILE PLATFORM REF VENV
# Without cached bytecode, every process that the tests start would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.DEFAULT_GOAL := help
.PHONY: help image push lock test test-quick lint bench check-gpu dev test-tools

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "  make %-11s %s\n", $$1, $$2 }'

image: ## Build and check an image: PROFILE=ocr (the default), lite, vllm, vllm-ocr, or a folder; PLATFORM=linux/arm64
	@scripts/make-image "$$PROFILE"

push: ## Build, check and push it: REF=registry/name:tag
	@test -n "$$REF" || { echo "error: say where to, as in: make push REF=registry/name:tag" >&2; exit 2; }
	@scripts/make-image "$$PROFILE" --push "$$REF"

lock: ## Bring every lock under profiles/ up to date, keeping its pins
	@scripts/setup-venv
	@$(WITH_TORCH) $(BIN)/podbake lock

test: test-tools ## Run every test; as root, for it starts its own Docker engine
	$(BIN)/pytest -q -n 2 -m "not (slow or image or gpu)"
	$(WITH_TORCH) $(BIN)/pytest -q -n 2 --dist loadfile --durations 15 -m "(slow or image) and not gpu"

test-quick: test-tools ## Run the tests that need no image, engine venv or browser
	$(BIN)/pytest -q -n 2 -m "not (slow or image or gpu)"

lint: dev ## Run ruff, mypy and import-linter
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: test-tools ## Measure builds against Dockerfiles; BENCH=runtime, pages, batch or fleet measures those
	@scripts/system-packages bench
	$(WITH_TORCH) $(BIN)/python -m benchmarks.$(or $(BENCH),build)

check-gpu: dev ## On a GPU host: test the engines with real weights
	$(WITH_TORCH) $(BIN)/pytest -m gpu

dev:
	@scripts/setup-venv dev

test-tools:
	@scripts/system-packages python image test
	@scripts/setup-venv dev
