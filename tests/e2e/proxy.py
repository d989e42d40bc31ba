"""A proxy before the cluster's API server, which can answer for it or hold a request back."""

import http.client
import http.server
import json
import socket
import threading
from contextlib import suppress


class Proxy:
    """A context manager. `intercept(method, path)` may block, and may return (status, body)."""

    def __init__(self, cluster, kubeconfig):
        self.api, self.kubeconfig = cluster.api, kubeconfig
        self.intercept = lambda method, path: None
        self.answers = []  # (method, path, status) of each request that was passed on
        self.sockets = []

    def __enter__(self):
        proxy = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def serve(self):
                with suppress(OSError, http.client.HTTPException):
                    proxy.serve(self)

            do_GET = do_POST = do_PUT = do_PATCH = serve  # noqa: N815

            def log_message(self, *_):
                pass

        class Server(http.server.ThreadingHTTPServer):
            request_queue_size = 128

        with self.api.network():
            self.server = Server(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()
        server = f"http://127.0.0.1:{self.server.server_port}"
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": server}}],
            "users": [{"name": "u", "user": {}}],
        }
        self.kubeconfig.write_text(json.dumps(config))
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()
        self.hang_up()

    def hang_up(self):
        """Ends all watches."""
        while self.sockets:
            with suppress(OSError):
                self.sockets.pop().shutdown(socket.SHUT_RDWR)

    def serve(self, request):
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        if answer := self.intercept(request.command, request.path):
            request.send_response(answer[0])
            request.end_headers()
            request.wfile.write(answer[1].encode())
            return
        upstream = self.api.connection()
        try:
            if "watch=true" in request.path:
                self.sockets.append(upstream.sock)
            kinds = "Content-Type", "Accept"
            headers = {name: request.headers.get(name, "application/json") for name in kinds}
            if "/resourceclaims/" in request.path:  # the chart lets nobody else allocate them
                headers["Impersonate-User"] = "system:serviceaccount:kerf:kerf-control"
            upstream.request(request.command, request.path, body, headers)
            response = upstream.getresponse()
            self.answers.append((request.command, request.path, response.status))
            request.send_response(response.status)
            request.end_headers()
            while chunk := response.read1():
                request.wfile.write(chunk)
        finally:
            upstream.close()
