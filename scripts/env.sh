# shellcheck shell=bash
# Sourced by the scripts: where the checkout and its tools are, and how to report.

root=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/..")
tools=$(readlink -m "${KERF_TOOLS:-$root/.tools}")
export PATH=$tools/bin:$PATH:/usr/sbin:/sbin

say() { echo "==> $*"; }

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# need_root WHAT_FOR
need_root() { ((EUID == 0)) || die "root is needed to $*; run this again with sudo"; }
