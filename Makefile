# Every target sets itself up. All it needs is make and a python3.

BIN := .venv/bin
READY := .venv/.installed
LOWEST := .venv-lowest
LOCAL_UV := .uv/bin/uv
UV := $(if $(shell command -v uv),uv,$(LOCAL_UV))

.PHONY: benchmarks demo case-studies docs test test-lowest lint install

demo: $(READY)
	$(BIN)/bayes-basis demo

test: $(READY)
	$(BIN)/pytest -n 2

# The tests at the oldest versions that pyproject.toml allows. TESTS=tests/io picks some.
test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/pytest $(or $(TESTS),-n 2)

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual and the reference, as a site whose first page is site/index.html.
docs: $(READY)
	$(UV) pip install --python $(BIN)/python --group docs
	$(BIN)/zensical build --strict

# The tutorials, then the notebooks. Executed copies of those go to case_studies/output.
case-studies: $(READY)
	$(BIN)/python -m docs.run
	mkdir -p case_studies/output
	$(BIN)/jupyter-execute --output='output/{notebook_name}' case_studies/*.ipynb

benchmarks: $(READY)
	$(BIN)/python -m benchmarks.calls
	$(BIN)/python -m benchmarks.peers
	$(BIN)/python -m benchmarks.sampling speed

install: $(READY)

# uv finds or fetches the Python named in .python-version.
$(READY): pyproject.toml | $(filter $(LOCAL_UV),$(UV))
	test -x $(BIN)/python || $(UV) venv --clear .venv
	$(UV) pip install --python $(BIN)/python --compile-bytecode --editable ".[dask]" --group dev
	touch $@

# The tools come second, held to those versions so that none of them can raise one.
$(LOWEST)/.installed: pyproject.toml | $(filter $(LOCAL_UV),$(UV))
	$(UV) venv --clear $(LOWEST)
	$(UV) pip install --python $(LOWEST)/bin/python --resolution lowest-direct --editable ".[dask]"
	$(UV) pip freeze --python $(LOWEST)/bin/python --exclude-editable > $(LOWEST)/versions.txt
	$(UV) pip install --python $(LOWEST)/bin/python --constraints $(LOWEST)/versions.txt --group dev
	touch $@

# From outside the checkout, where .python-version cannot make pyenv ask for a Python it lacks.
$(LOCAL_UV):
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet uv
