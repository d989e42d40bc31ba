# shellcheck shell=bash
# A ResourceClaim and a device plugin's pod share one card.

is_told_of_room() { [[ $(show_why third) == *"at most"* ]]; }

say "With dra.enabled, kerf serves ResourceClaims from the same cards"
upgrade --set dra.enabled=true
await "the old control to go" kube apply --filename examples/claims/claim.yaml
expect by-claim "5000 MiB: ok"
kube apply --filename examples/claims/share.yaml
expect by-limits "5000 MiB: ok"

say "Both have 6000 MiB of one T4, and neither gets 7000"
for pod in by-claim by-limits; do
  expect $pod "7000 MiB: CUDA_ERROR_OUT_OF_MEMORY"
  kube logs $pod
done

say "A third pod claims the same card, and waits"
kube apply --filename examples/claims/third.yaml
await "its claim" is_told_of_room
show_status node2
show_why third

say "The device plugin's pod ends, and the claim gets its room"
kube delete --now --filename examples/claims/share.yaml
expect third "5000 MiB: ok"
