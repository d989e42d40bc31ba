# shellcheck shell=bash
# `kerf usage` shows what pods have booked against what they use.

is_listed_as_idle() { [[ $(show_usage) == *"Idle now"*"$1"* ]]; }

say "Two pods book more than they need, and then do nothing"
kube apply --filename examples/half-card.yaml --filename examples/small-share.yaml
await "a pod to be idle" is_listed_as_idle half-card
await "both pods to be idle" is_listed_as_idle small-share

say "kerf usage shows the waste, and what each pod could ask for"
show_usage

say "The same for a spreadsheet, by day"
show_usage --by day --days 2 --output csv
