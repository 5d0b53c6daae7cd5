PYTHON ?= python$(shell cat .python-version)
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: all install test lint

all: install
	.venv/bin/coreshift check
	.venv/bin/dvc repro
	@.venv/bin/coreshift results

install: .venv/installed

# Most tests keep one core busy, so the files run side by side with one thread each.
# They run in order of name: xdist would leave those with few, long tests to the end, and the other cores idle.
test: install
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# imagecorruptions pulls in OpenCV's desktop wheel, which needs libGL and overwrites the headless one.
.venv/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	.venv/bin/pip install --quiet -c constraints.txt -e ".[pipeline,formats,export,serve,s3,dev]"
	.venv/bin/pip install --quiet -c constraints.txt --force-reinstall --no-deps opencv-python-headless
	touch $@
