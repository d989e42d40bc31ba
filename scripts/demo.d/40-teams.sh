# shellcheck shell=bash
# A team borrows idle cards and gives them back, and two gangs take turns.

# has_pods COUNT NAMESPACE PHASE [SELECTOR]
has_pods() {
  (($(kube get pods --namespace "$2" --field-selector "status.phase=$3" --selector "${4-}" \
    --output name | wc -l) == $1))
}
gang_has() { has_pods "$1" vision "$2" "scheduling.x-k8s.io/pod-group=$3"; }
of_gang() {
  kube get pods --namespace vision --selector "scheduling.x-k8s.io/pod-group=$1" --output "jsonpath=$2"
}
one_gang_runs() { gang_has 3 Running red || gang_has 3 Running blue; }

say "Three teams share four cards: vision is guaranteed two, and speech and research one each"
kube apply --filename examples/teams/namespaces.yaml --filename examples/teams/quotas.yaml

say "research asks for all four, and borrows the three that are idle"
kube apply --filename examples/teams/sweep.yaml
await "research to borrow" has_pods 4 research Running
show_status

say "speech starts a notebook, and vision a gang of two. Both take their guarantee back"
kube apply --filename examples/teams/notebook.yaml --filename examples/teams/train.yaml
await "the notebook" has_pods 1 speech Running
await "the gang" gang_has 2 Running train
await "research to keep its own card" has_pods 1 research Running
await "its other pods to wait" has_pods 3 research Pending
show_status

say "On an empty cluster, two gangs of three come at once. One runs, and the other holds nothing"
kube delete --now --cascade=foreground --filename examples/teams/sweep.yaml \
  --filename examples/teams/notebook.yaml --filename examples/teams/train.yaml >/dev/null
kube apply --filename examples/teams/rivals.yaml
await "one of the gangs" one_gang_runs
first=red second=blue
gang_has 3 Running red || first=blue second=red
await "the other's pods" gang_has 3 Pending $second
[[ -z $(of_gang $second '{.items[*].spec.nodeName}') ]] || die "the gang $second is partly bound"
kube get pg --namespace vision
show_why --namespace vision "$(of_gang $second '{.items[0].metadata.name}')"

say "$first ends, and $second starts"
kube delete job $first --namespace vision
await "the second gang" gang_has 3 Running $second
kube get pods --namespace vision --output wide

kube delete --now --cascade=foreground jobs --all --namespace vision >/dev/null
kube delete --filename examples/teams/quotas.yaml >/dev/null
