# shellcheck shell=bash disable=SC2154
# A running share grows and shrinks, with no restart.

resize() { inside "$root/build/kerf" resize notebook "$@"; }

say "A pod with 4000 MiB is refused 6000"
kube apply --filename examples/resize/
expect notebook "6000 MiB: CUDA_ERROR_OUT_OF_MEMORY"
await "the pod" kube wait --for=condition=Ready --timeout=30s pod/notebook

say "After kerf resize, the same process gets them"
resize --memory 10000
expect notebook "6000 MiB: ok"
kube logs notebook

say "It can give back what it does not use, and no more"
! resize --memory 5000 || die "it was shrunk below what it uses"
resize --memory 6500
