"""A live copy of a cluster's pods."""

import http.client
import json
import threading
import time

from e2e.api import ApiError


class PodWatch:
    """Calls on_change(pod), from its own thread, for every state that a pod passes through."""

    def __init__(self, api, on_change):
        self.api, self.on_change = api, on_change
        self.by_uid = {}
        self.stopped = False
        self.thread = threading.Thread(target=self.run, daemon=True)

    def select(self, namespace=None):
        assert self.thread.is_alive(), "the watch on pods has died"
        pods = list(self.by_uid.values())
        return [pod for pod in pods if namespace in (None, pod["metadata"]["namespace"])]

    def run(self):
        while not self.stopped:
            try:
                self.follow()
            except (ApiError, OSError, http.client.HTTPException, json.JSONDecodeError):
                time.sleep(0.2)

    def follow(self):
        listing = self.api.get("/api/v1/pods")
        self.by_uid = {pod["metadata"]["uid"]: pod for pod in listing["items"]}
        for pod in listing["items"]:
            self.on_change(pod)
        path = f"/api/v1/pods?watch=1&resourceVersion={listing['metadata']['resourceVersion']}"
        with self.api.open("GET", path, timeout=None) as stream:
            for event in map(json.loads, stream):
                if event["type"] == "ERROR":
                    return
                pod = event["object"]
                if event["type"] == "DELETED":
                    self.by_uid.pop(pod["metadata"]["uid"], None)
                else:
                    self.by_uid[pod["metadata"]["uid"]] = pod
                self.on_change(pod)
