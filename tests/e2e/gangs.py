"""Gangs in each of the spellings that kerf reads."""

from e2e.pods import container, pod

KOORD = "gang.scheduling.koordinator.sh/"
KOORD_LABEL = "pod-group.scheduling.sigs.k8s.io"
APIS = {
    "plugins": "scheduling.x-k8s.io/v1alpha1",
    "koordinator": "scheduling.sigs.k8s.io/v1alpha1",
    "volcano": "scheduling.volcano.sh/v1beta1",
}


def marks(spelling, name, minimum):
    """The keywords of pod() that make a pod a member."""
    return {
        "plugins": {"labels": {"scheduling.x-k8s.io/pod-group": name}},
        "koordinator": {"labels": {KOORD_LABEL: name}, "schedulerName": "koord-scheduler"},
        "labels": {
            "labels": {f"{KOORD_LABEL}/name": name, f"{KOORD_LABEL}/min-available": str(minimum)}
        },
        "annotations": {
            "annotations": {f"{KOORD}name": name, f"{KOORD}min-available": str(minimum)},
            "schedulerName": "koord-scheduler",
        },
        "volcano": {
            "annotations": {"scheduling.k8s.io/group-name": name},
            "schedulerName": "volcano",
        },
    }[spelling]


class Gang:
    """Makes the PodGroup, if the spelling has one. Other keywords go into its spec."""

    def __init__(self, ns, name, minimum, spelling="plugins", **spec):
        self.ns, self.name, self.minimum = ns, name, minimum
        self.marks = marks(spelling, name, minimum)
        if api := APIS.get(spelling):
            collection = f"/apis/{api}/namespaces/{ns.name}/podgroups"
            body = {"apiVersion": api, "kind": "PodGroup", "metadata": {"name": name}}
            self.group = ns.api.create(collection, body | {"spec": {"minMember": minimum} | spec})
            self.path = f"{collection}/{name}"

    def marked(self, manifest):
        for key in "labels", "annotations":
            manifest["metadata"][key] |= self.marks.get(key, {})
        if name := self.marks.get("schedulerName"):
            manifest["spec"]["schedulerName"] = name
        return manifest

    def member(self, suffix, main=None, **options):
        """The manifest of a member, which by default wants a whole card."""
        return self.marked(pod(f"{self.name}-{suffix}", main or container(gpu=1), **options))

    def create(self, count=None, main=None, **options):
        suffixes = range(count or self.minimum)
        return [self.ns.create(self.member(i, main, **options)) for i in suffixes]

    def status(self):
        return self.ns.api.get(self.path).get("status", {})
