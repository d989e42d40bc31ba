# A short front for Meson and scripts/.

IMAGE ?= kerf.local/kerf:$(shell cat VERSION)
PREFIX ?= /usr/local
FUZZ_SECONDS ?= 300
SOAK_SECONDS ?= 1800
SOAK_SEED ?= 1
FAULTS ?= 10000
SEED ?= 1
CLUSTER ?= build/cluster
CARDS ?= a100-40gb:2 t4:2

.PHONY: all sanitized setup image install dist demo cluster cluster-down test test-vm fuzz soak build-storm storm storm-bugs bench check-gpu clean
MAKEFLAGS += --no-print-directory --no-builtin-rules

# Meson finds the sources itself, so it must look again when a folder gains or loses a file.
FOLDERS := $(shell find src sim tests/unit tests/fuzz tests/storm -type d -not -path '*/seeds*' -not -name __pycache__)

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

install: all
	install -D -t $(DESTDIR)$(PREFIX)/bin build/kerf deploy/completion/kubectl_complete-kerf
	ln -sf kerf $(DESTDIR)$(PREFIX)/bin/kubectl-kerf
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/lib/kerf build/libkerf-limit.so
	install -D -t $(DESTDIR)$(PREFIX)/lib/kerf build/kerf-cdi-hook
	install -D -m 644 deploy/completion/kerf.bash $(DESTDIR)$(PREFIX)/share/bash-completion/completions/kerf
	install -D -m 644 deploy/completion/kerf.zsh $(DESTDIR)$(PREFIX)/share/zsh/site-functions/_kerf
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/doc/kerf README.md LICENSE
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/doc/kerf/docs docs/*.md docs/*.png
	scripts/manual build/kerf >build/kerf.1
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/man/man1 build/kerf.1

dist:
	scripts/setup build cluster
	IMAGE=$(IMAGE) scripts/dist

demo:
	@scripts/demo

cluster:
	scripts/setup build cluster
	$(MAKE) all
	scripts/cluster up $(CLUSTER) $(CARDS)
	scripts/cluster install $(CLUSTER)
	@echo "Try:  scripts/cluster exec $(CLUSTER) kubectl apply -f examples/"
	@echo "See:  scripts/cluster-ui $(CLUSTER), and open http://127.0.0.1:9390/"
	@echo "End:  make cluster-down"

cluster-down:
	scripts/cluster down $(CLUSTER)

test: setup
	scripts/setup nvidia
	$(MAKE) all sanitized
	@$(if $(TESTS),/usr/bin/python3 -m pytest $(TESTS),scripts/build-releases && scripts/test)

test-vm:
	scripts/setup build cluster vm
	$(MAKE) all
	scripts/guest /usr/bin/python3 -m pytest --verbose --timeout 1800 $(or $(TESTS),tests/vm)

fuzz: setup
	$(MAKE) sanitized
	FUZZ_SECONDS=$(FUZZ_SECONDS) /usr/bin/python3 -m pytest tests/fuzz --timeout 0 --numprocesses auto -rP

soak: setup
	$(MAKE) all sanitized
	SOAK_SECONDS=$(SOAK_SECONDS) SOAK_SEED=$(SOAK_SEED) \
	  /usr/bin/python3 -m pytest tests/e2e/test_soak.py --capture=no

build-storm:
	@scripts/setup build
	@$(MAKE) -s build/configured
	@ninja --quiet -C build tests/storm/storm

storm: build-storm
	@build/tests/storm/storm --faults $(FAULTS) --seed $(SEED) $(if $(EPISODE),--episode $(EPISODE))

storm-bugs: build-storm
	@FAULTS=$(FAULTS) SEED=$(SEED) tests/storm/plant $(BUGS)

bench: setup
	$(MAKE) all
	@set -e; for bench in bench/*.py; do if [ -x $$bench ]; then echo "==> $$bench"; $$bench; fi; done

check-gpu:
	@limiter/check/run

clean:
	if [ -e $(CLUSTER) ]; then $(MAKE) cluster-down; fi
	rm -rf build
