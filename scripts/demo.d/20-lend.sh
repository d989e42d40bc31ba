# shellcheck shell=bash
# A best-effort pod borrows a card that is booked but idle, and gives way when its owner wakes.

# load POD: the percent of a card's time that the pod had lately, by the agent's metrics.
load() {
  local agent
  agent=$(kube get pods --namespace kerf --selector app.kubernetes.io/component=agent \
    --field-selector spec.nodeName=node2 --output jsonpath='{.items[0].metadata.name}')
  kube get --raw "/api/v1/namespaces/kerf/pods/$agent:9394/proxy/metrics" |
    awk -v pod="pod=\"$1\"" '/^hami_container_device_utilization_ratio/ && index($0, pod) {
      sum += $NF } END { print sum + 0 }'
}
has_load() { (($(load "$1") >= $2 && $(load "$1") <= $3)); }
show_loads() { echo "owner: $(load owner)% of the card; borrower: $(load borrower)%"; }

say "An owner books all the compute of both T4 cards, and sits idle"
kube apply --filename examples/lend/owner.yaml
expect owner "4000 MiB: ok"

say "A best-effort pod waits until a card has been idle for 30 s, and then borrows it"
kube apply --filename examples/lend/borrower.yaml
expect borrower "2000 MiB: ok"
show_shares
await "the borrower to work" has_load borrower 50 100
show_loads

say "The owner gets busy, and the borrower stands still"
card=$(kube get pod borrower \
  --output jsonpath='{.metadata.annotations.hami\.io/vgpu-devices-allocated}')
kube exec owner -- env CUDA_VISIBLE_DEVICES="${card%%,*}" gpu-probe --busy 12 >/dev/null &
await "the borrower to give way" has_load borrower 0 0
show_loads
wait $!

say "The owner rests again, and the borrower goes on"
await "the borrower to go on" has_load borrower 50 100
show_loads
