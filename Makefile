# A short front for Meson and scripts/.

IMAGE ?= kerf.local/kerf:$(shell cat VERSION)
CLUSTER ?= build/cluster
CARDS ?= a100-40gb:2 t4:2

.PHONY: all sanitized setup image demo cluster cluster-down test bench check-gpu clean
MAKEFLAGS += --no-print-directory

# Meson finds the sources itself, so it must look again when a folder gains or loses a file.
FOLDERS := $(shell find src -type d) tests/unit tests/fuzz

all: build/configured
	ninja -C build

sanitized: build/asan/configured
	ninja -C build/asan

build/configured: $(FOLDERS)
	meson setup $(if $(wildcard $(@D)/build.ninja),--reconfigure) $(@D) && touch $@

build/asan/configured: $(FOLDERS)
	CC=clang meson setup $(if $(wildcard $(@D)/build.ninja),--reconfigure) $(@D) \
	  -Db_sanitize=address,undefined -Db_lundef=false -Doptimization=1 && touch $@

setup:
	scripts/setup

image: all
	scripts/image kerf build/kerf-image.tar --name $(IMAGE)

demo:
	@scripts/demo

cluster:
	scripts/setup build cluster
	$(MAKE) all
	scripts/cluster up $(CLUSTER) $(CARDS)
	scripts/cluster install $(CLUSTER)
	@echo "Try:  scripts/cluster exec $(CLUSTER) kubectl apply -f examples/"
	@echo "End:  make cluster-down"

cluster-down:
	scripts/cluster down $(CLUSTER)

test: setup
	$(MAKE) all sanitized
	@$(if $(TESTS),/usr/bin/python3 -m pytest $(TESTS),scripts/test)

bench: setup
	$(MAKE) all
	@set -e; for bench in bench/*.py; do if [ -x $$bench ]; then echo "==> $$bench"; $$bench; fi; done

check-gpu:
	@limiter/check/run

clean:
	if [ -e $(CLUSTER) ]; then $(MAKE) cluster-down; fi
	rm -rf build
