"""What the storm relies on in an API server. test_storm.py runs these cases on the one in memory,
and e2e/test_storm_conformance.py on the real one.

A server has `call(method, url, body, kind)`, which returns the status and the body, `events(url,
count)` for a watch, `namespace`, and `compact()`. The real one has controllers at work.
"""

import time
from urllib.parse import quote

MERGE = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
APPLY = "application/apply-patch+yaml"
LIVE = quote("status.phase!=Succeeded,status.phase!=Failed")
FINALIZER = "example.com/hold"
CASES = []


def case(function):
    CASES.append(function)
    return function


def ok(server, method, url, body=None, kind=MERGE):
    status, reply = server.call(method, url, body, kind)
    assert status == (201 if method == "POST" else 200), reply
    return reply


def status_of(server, method, url, body=None, kind=MERGE):
    return server.call(method, url, body, kind)[0]


def version(thing):
    return thing["metadata"]["resourceVersion"]


def core(server, plural):
    return f"/api/v1/namespaces/{server.namespace}/{plural}"


def make_map(server, name="a", **metadata):
    body = {"metadata": {"name": name, **metadata}, "data": {"x": "1", "y": "2"}}
    made = ok(server, "POST", core(server, "configmaps"), body)
    return f"{core(server, 'configmaps')}/{name}", made


def make_pod(server, name="p", **metadata):
    """No scheduler and no kubelet will touch it."""
    spec = {"schedulerName": "nobody", "containers": [{"name": "main", "image": "none"}]}
    body = {"metadata": {"name": name, **metadata}, "spec": spec}
    return f"{core(server, 'pods')}/{name}", ok(server, "POST", core(server, "pods"), body)


def bind(server, url, **metadata):
    name, target = url.rpartition("/")[2], {"kind": "Node", "name": "no-such-node"}
    body = {"kind": "Binding", "metadata": {"name": name, **metadata}, "target": target}
    return status_of(server, "POST", f"{url}/binding", body)


def evict(server, url, **options):
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "deleteOptions": options}
    body["metadata"] = {"name": url.rpartition("/")[2]}
    return status_of(server, "POST", f"{url}/eviction", body)


def run(server, url):
    assert bind(server, url) == 201
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    ok(server, "PATCH", f"{url}/status", {"status": status})


def is_leaving(server, url):
    return "deletionTimestamp" in ok(server, "GET", url)["metadata"]


def conditions(pod):
    return {each["type"]: each["status"] for each in pod["status"]["conditions"]}


def guard(server, name, healthy, desired):
    """A disruption budget on all pods. Its controller, if there is one, writes this status too."""
    url = f"/apis/policy/v1/namespaces/{server.namespace}/poddisruptionbudgets"
    spec = {"minAvailable": desired, "selector": {"matchLabels": {}}}
    ok(server, "POST", url, {"metadata": {"name": name}, "spec": spec})
    status = {"currentHealthy": healthy, "desiredHealthy": desired, "observedGeneration": 1}
    status |= {"disruptionsAllowed": healthy - desired, "expectedPods": healthy}
    ok(server, "PATCH", f"{url}/{name}/status", {"status": status})
    return f"{url}/{name}"


def eventually(holds):
    """For what a controller can put off, since its cache lags."""
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@case
def a_name_is_taken_once_and_a_new_object_has_a_new_uid(server):
    url, first = make_map(server)
    assert first["metadata"]["namespace"] == server.namespace
    assert status_of(server, "POST", core(server, "configmaps"), {"metadata": {"name": "a"}}) == 409
    ok(server, "DELETE", url)
    assert [status_of(server, method, url, {}) for method in ("PATCH", "DELETE")] == [404, 404]
    assert status_of(server, "GET", url) == 404
    assert make_map(server)[1]["metadata"]["uid"] != first["metadata"]["uid"]


@case
def a_version_rises_with_each_change_and_only_then(server):
    url, made = make_map(server)
    assert version(ok(server, "PATCH", url, {"data": {"x": "1"}})) == version(made)
    assert int(version(ok(server, "PATCH", url, {"data": {"x": "3"}}))) > int(version(made))


@case
def a_write_from_an_old_version_conflicts(server):
    url, old = make_map(server)
    new = ok(server, "PUT", url, old | {"data": {"x": "3"}})
    stale = {"resourceVersion": version(old)}
    assert status_of(server, "PUT", url, old) == 409
    assert status_of(server, "PATCH", url, {"metadata": stale, "data": {"x": "4"}}) == 409
    replace = {"op": "replace", "path": "/metadata/resourceVersion", "value": version(old)}
    assert status_of(server, "PATCH", url, [replace], JSON_PATCH) == 409
    assert status_of(server, "DELETE", url, {"preconditions": stale}) == 409
    assert status_of(server, "DELETE", url, {"preconditions": {"uid": "other"}}) == 409
    assert status_of(server, "PATCH", url, {"metadata": {"uid": "other"}}) == 422
    assert ok(server, "GET", url) == new


@case
def a_merge_patch_merges_maps_and_replaces_lists(server):
    url, _ = make_map(server, finalizers=["example.com/a"], annotations={"k": "v"})
    metadata = {"finalizers": ["example.com/b"], "annotations": {"k": None}}
    patched = ok(server, "PATCH", url, {"metadata": metadata, "data": {"x": None, "z": "3"}})
    assert patched["data"] == {"y": "2", "z": "3"}
    assert patched["metadata"]["finalizers"] == ["example.com/b"]
    assert "annotations" not in patched["metadata"]
    ok(server, "PATCH", url, {"metadata": {"finalizers": None}})


@case
def a_json_patch_is_applied_whole_or_not_at_all(server):
    url, made = make_map(server, annotations={"example.com/k": "v"})
    add = {"op": "add", "path": "/data/z", "value": "3"}
    for bad in (
        {"op": "test", "path": "/data/x", "value": "2"},
        {"op": "remove", "path": "/data/absent"},
        {"op": "add", "path": "/metadata/finalizers/-", "value": FINALIZER},
    ):
        assert status_of(server, "PATCH", url, [add, bad], JSON_PATCH) == 422
    assert ok(server, "GET", url) == made
    replace = {"op": "replace", "path": "/metadata/annotations/example.com~1k", "value": "w"}
    operations = [add, replace, {"op": "remove", "path": "/data/x"}]
    patched = ok(server, "PATCH", url, operations, JSON_PATCH)
    assert patched["data"] == {"y": "2", "z": "3"}
    assert patched["metadata"]["annotations"] == {"example.com/k": "w"}


@case
def an_apply_creates_and_then_updates(server):
    url = f"{core(server, 'configmaps')}/a?fieldManager=kerf&force=true"
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}
    assert status_of(server, "PATCH", url, body | {"data": {"x": "1"}}, APPLY) == 201
    assert ok(server, "PATCH", url, body | {"data": {"x": "2"}}, APPLY)["data"] == {"x": "2"}


@case
def a_finalizer_keeps_a_deleted_object(server):
    url, _ = make_map(server, finalizers=[FINALIZER])
    ok(server, "DELETE", url)
    assert is_leaving(server, url)
    more = {"metadata": {"finalizers": [FINALIZER, "example.com/late"]}}
    assert status_of(server, "PATCH", url, more) == 422
    ok(server, "PATCH", url, {"metadata": {"finalizers": None}})
    assert status_of(server, "GET", url) == 404


@case
def status_is_written_only_through_its_subresource(server):
    url, made = make_pod(server)
    assert made["status"]["phase"] == "Pending"
    nominate = {"status": {"nominatedNodeName": "n"}}
    assert version(ok(server, "PATCH", url, nominate)) == version(made)
    others = {"spec": {"schedulerName": "other"}, "metadata": {"annotations": {"k": "v"}}}
    pod = ok(server, "PATCH", f"{url}/status", nominate | others)
    assert pod["status"]["nominatedNodeName"] == "n" and pod["spec"] == made["spec"]
    assert pod["metadata"]["annotations"] == {"k": "v"}


@case
def a_pods_spec_takes_only_new_tolerations(server):
    url, made = make_pod(server)
    more = [*made["spec"].get("tolerations", []), {"key": "k", "operator": "Exists"}]
    ok(server, "PATCH", url, {"spec": {"tolerations": more}})
    assert status_of(server, "PATCH", url, {"spec": {"tolerations": more[:-1]}}) == 422
    assert status_of(server, "PATCH", url, {"spec": {"nodeName": "n"}}) == 422


@case
def a_binding_brings_its_annotations_and_works_once(server):
    url, made = make_pod(server, annotations={"kept": "1", "changed": "1"})
    current = {"uid": made["metadata"]["uid"], "resourceVersion": version(made)}
    assert bind(server, url, annotations={"changed": "2", "new": "2"}, **current) == 201
    pod = ok(server, "GET", url)
    assert pod["metadata"]["annotations"] == {"kept": "1", "changed": "2", "new": "2"}
    assert pod["spec"]["nodeName"] == "no-such-node" and conditions(pod)["PodScheduled"] == "True"
    assert bind(server, url, annotations={"new": "3"}) == 409
    assert ok(server, "GET", url) == pod


@case
def a_binding_fails_for_a_pod_that_has_changed_or_goes(server):
    url, made = make_pod(server, finalizers=[FINALIZER])
    assert bind(server, url, uid="other") == 409
    ok(server, "PATCH", url, {"metadata": {"annotations": {"kerf.io/retry": "now"}}})
    assert bind(server, url, resourceVersion=version(made)) == 409
    ok(server, "DELETE", url)
    assert bind(server, url) == 409
    ok(server, "PATCH", url, {"metadata": {"finalizers": None}})
    assert bind(server, url) == 404


@case
def only_a_pod_on_a_node_has_a_grace_period_and_it_only_shrinks(server):
    url, _ = make_pod(server)
    ok(server, "DELETE", url)
    assert status_of(server, "GET", url) == 404
    run(server, make_pod(server)[0])

    def grace_after(options):
        ok(server, "DELETE", url, options)
        return ok(server, "GET", url)["metadata"]["deletionGracePeriodSeconds"]

    assert grace_after(None) == 30
    assert grace_after({"gracePeriodSeconds": 60}) == 30
    assert grace_after({"gracePeriodSeconds": 20}) == 20
    ok(server, "DELETE", url, {"gracePeriodSeconds": 0})
    assert status_of(server, "GET", url) == 404


@case
def an_eviction_checks_the_uid_and_can_be_a_dry_run(server):
    url, made = make_pod(server)
    run(server, url)
    assert evict(server, url, preconditions={"uid": "other"}) == 409
    assert evict(server, url, dryRun=["All"]) == 201
    assert not is_leaving(server, url)
    assert evict(server, url, preconditions={"uid": made["metadata"]["uid"]}) == 201
    assert is_leaving(server, url)
    assert conditions(ok(server, "GET", url))["DisruptionTarget"] == "True"
    assert evict(server, url) == 201
    assert evict(server, f"{url}-absent") == 404


@case
def an_eviction_uses_up_a_disruption_budget(server):
    first, second, pending = (make_pod(server, name, labels={"k": "v"})[0] for name in "abc")
    run(server, first)
    run(server, second)
    budget = guard(server, "one", healthy=2, desired=1)
    eventually(lambda: evict(server, first) == 201)
    assert ok(server, "GET", budget)["status"]["disruptionsAllowed"] == 0
    assert evict(server, second, dryRun=["All"]) == 429
    assert evict(server, second) == 429 and not is_leaving(server, second)
    assert evict(server, first) == 201 and evict(server, pending) == 201
    guard(server, "two", healthy=1, desired=1)
    assert evict(server, second) == 500
    ok(server, "DELETE", second)
    assert is_leaving(server, second)


@case
def a_claims_allocation_is_cleared_but_never_changed(server):
    url = f"/apis/resource.k8s.io/v1/namespaces/{server.namespace}/resourceclaims"
    request = {"name": "r", "exactly": {"deviceClassName": "example.com"}}
    spec = {"devices": {"requests": [request]}}
    made = ok(server, "POST", url, {"metadata": {"name": "c"}, "spec": spec})
    pod = make_pod(server)[1]["metadata"]
    consumer = {"resource": "pods", "name": pod["name"], "uid": pod["uid"]}

    def put(old, device, consumers):
        result = {"request": "r", "driver": "example.com", "pool": "n", "device": device}
        status = {"allocation": {"devices": {"results": [result]}}} if device else {}
        metadata = {"name": "c", "resourceVersion": version(old), "labels": {"k": "v"}}
        body = {"metadata": metadata, "status": status | {"reservedFor": consumers}}
        return server.call("PUT", f"{url}/c/status", body, MERGE)

    assert put(made, None, [consumer])[0] == 422
    assert put(made, "a", [consumer, consumer])[0] == 422
    status, allocated = put(made, "a", [consumer])
    assert status == 200 and allocated["spec"] == made["spec"]
    assert "labels" not in allocated["metadata"]
    assert put(made, "a", [])[0] == 409
    assert put(allocated, "b", [consumer])[0] == 422
    assert put(allocated, None, [])[1]["status"] == {}


@case
def a_lists_pages_are_of_one_moment(server):
    urls = [make_map(server, name, labels={"k": "v"})[0] for name in "cab"]
    collection = f"{core(server, 'configmaps')}?labelSelector=k&limit=2"
    first = ok(server, "GET", collection)
    ok(server, "DELETE", urls[0])
    make_map(server, "d", labels={"k": "v"})
    rest = ok(server, "GET", f"{collection}&continue={quote(first['metadata']['continue'])}")
    assert [item["metadata"]["name"] for item in first["items"] + rest["items"]] == list("abc")
    assert version(rest) == version(first) and not rest["metadata"].get("continue")


@case
def selectors_choose_by_labels_and_fields(server):
    make_pod(server, "a", labels={"k": "v"})
    bind(server, make_pod(server, "b")[0])

    def names(key, selector):
        items = ok(server, "GET", f"{core(server, 'pods')}?{key}={quote(selector)}")["items"]
        return "".join(item["metadata"]["name"] for item in items)

    by_labels = {"k": "a", "!k": "b", "k=v": "a", "k=w": "", "k!=v": "b"}
    assert {each: names("labelSelector", each) for each in by_labels} == by_labels
    by_fields = {"spec.nodeName=": "a", "metadata.name=b": "b", "status.phase!=Failed": "ab"}
    assert {each: names("fieldSelector", each) for each in by_fields} == by_fields


@case
def a_watch_has_each_change_since_its_version(server):
    url, made = make_map(server, labels={"k": "v"})
    changed = ok(server, "PATCH", url, {"data": {"x": "3"}})
    ok(server, "DELETE", url)
    again = make_map(server, labels={"k": "v"})[1]
    query = f"labelSelector=k&watch=true&resourceVersion={version(made)}"
    events = server.events(f"{core(server, 'configmaps')}?{query}", 3)
    assert [event["type"] for event in events] == ["MODIFIED", "DELETED", "ADDED"]
    assert (events[0]["object"], events[2]["object"]) == (changed, again)
    assert events[1]["object"]["data"] == changed["data"]
    assert int(version(changed)) < int(version(events[1]["object"])) < int(version(again))


@case
def a_pod_that_ends_leaves_a_watch_as_it_was_before(server):
    url, made = make_pod(server)
    ended = ok(server, "PATCH", f"{url}/status", {"status": {"phase": "Failed"}})
    query = f"fieldSelector={LIVE}&watch=true&resourceVersion={version(made)}"
    (event,) = server.events(f"{core(server, 'pods')}?{query}", 1)
    assert event["type"] == "DELETED" and event["object"]["status"]["phase"] == "Pending"
    assert version(event["object"]) == version(ended)


@case
def a_waiting_pod_is_marked_before_it_goes(server):
    url, made = make_pod(server)
    ok(server, "DELETE", url)
    events = server.events(f"{core(server, 'pods')}?watch=true&resourceVersion={version(made)}", 2)
    assert [event["type"] for event in events] == ["MODIFIED", "DELETED"]
    assert all("deletionTimestamp" in event["object"]["metadata"] for event in events)


@case
def a_watch_from_an_expired_version_gets_an_error_event(server):
    make_map(server)
    make_map(server, "b")
    server.compact()
    url = "/apis/nos.nebuly.com/v1alpha1/elasticquotas?watch=true&resourceVersion=1"
    (event,) = server.events(url, 1)
    assert event["type"] == "ERROR" and event["object"]["code"] == 410


@case
def an_absent_kind_is_absent_from_discovery_too(server):
    assert status_of(server, "GET", "/apis/example.com/v1/things") == 404
    assert status_of(server, "GET", "/apis/example.com/v1") == 404
    served = ok(server, "GET", "/apis/apps/v1")["resources"]
    assert "replicasets" in [resource["name"] for resource in served]
