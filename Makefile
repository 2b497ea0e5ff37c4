# FLAVOR is cublas12, cublas13 or cpu. Unset, it follows BUILD_TYPE and CUDA_MAJOR_VERSION, or else the driver.
FLAVOR ?=
ADDR ?= 127.0.0.1:50051
ARGS ?=
PY := scripts/python

.PHONY: install run test bench lint package protogen lock clean tools

install:
	./install.sh $(FLAVOR)

run:
	./run.sh --addr $(ADDR)

test:
	./test.sh $(ARGS)

bench: tools
	$(PY) -m benchmarks $(ARGS)

lint: tools
	$(PY) -m ruff check
	$(PY) -m ruff format --check
	$(PY) -m mypy
	venv/bin/lint-imports
	venv/bin/shellcheck -x *.sh scripts/*.sh scripts/python scripts/cc .ci/run

package:
	scripts/package.sh $(FLAVOR)

protogen: tools
	$(PY) -m grpc_tools.protoc -I. --descriptor_set_out=vox8/serve/grpc/backend.desc backend.proto

lock:
	python3 scripts/lock.py

clean:
	rm -rf venv dist

tools:
	@./install.sh --keep-flavor --tests $(FLAVOR)
