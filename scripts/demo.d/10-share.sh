# shellcheck shell=bash
# Pods share cards, and none can take more than it asked for.

say "Creating the pods in examples/"
kube apply --filename examples/ # not its subfolders, which belong to the other steps
kube wait --for=condition=Ready --timeout=120s pods --all >/dev/null
expect half-card "16000 MiB: ok"
expect small-share "6000 MiB: ok"
expect whole-card "card 0"
expect over-limit "2000 MiB: ok"
expect over-limit CUDA_ERROR_OUT_OF_MEMORY

say "Who got which share, by kerf status"
show_status

say "over-limit asked for 3000 MiB. It sees only that much, and cannot take more"
kube logs over-limit
