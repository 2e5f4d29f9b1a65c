PYTHON ?= python3
unexport PYTHONDONTWRITEBYTECODE  # else each of hundreds of processes compiles its imports anew
PIP = -m pip install --quiet --disable-pip-version-check
PYTEST = .venv/bin/pytest -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-full test-newest lint system bench faults

demo: .venv-demo/installed
	cd examples/digits && ../../.venv-demo/bin/trialrun tune train.py --minimize val_loss --trials 30 \
		--workers 2 --cpus-per-trial 1
	@echo "To look further: . .venv-demo/bin/activate && cd examples/digits"

test: lint system
	$(PYTEST) -m 'not full'

# All that `make test` leaves out.
test-full: .venv/installed system test-newest
	@sh tests/install-old-xgboost.sh
	$(PYTEST) -m full

# Python's own argparse and multiprocessing change, so what depends on them runs on the newest too.
test-newest:
	@sh tests/on-newest-python.sh tests/capture tests/flags tests/run/test_endings.py \
		tests/exec/test_workers.py --ignore tests/capture/test_side_by_side.py \
		-k 'not ray and not cluster and not node'

lint: .venv/installed
	.venv/bin/ruff check
	.venv/bin/ruff format --check --quiet
	.venv/bin/mypy
	.venv/bin/lint-imports
	@sh tests/lint-javascript.sh

system:
	@sh tests/install-system-packages.sh

bench: .venv/installed .venv-peers/installed system
	.venv/bin/python $(PIP) --editable '.[bench]'
	.venv/bin/python benchmarks/speed $(ONLY)

faults: .venv/installed
	FAULT_ROUNDS=1000 .venv/bin/pytest tests/faults

.venv-peers/installed: benchmarks/speed/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python $(PIP) --requirement $<
	touch $@

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python $(PIP) --no-compile --editable '.[demo]'
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/python $(PIP) --editable '.[dev]'
	touch $@
