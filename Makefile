# A short front for Meson and scripts/.

.PHONY: all sanitized clean

all: build/build.ninja
	ninja -C build

sanitized: build/asan/build.ninja
	ninja -C build/asan

build/build.ninja:
	meson setup build

build/asan/build.ninja:
	CC=clang meson setup build/asan -Db_sanitize=address,undefined -Db_lundef=false -Doptimization=1

clean:
	rm -rf build
