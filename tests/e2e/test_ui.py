"""`kerf ui`, in headless Chromium."""

import http.client
import json
import time
from contextlib import contextmanager, nullcontext

import pytest

from e2e.api import wait_for
from e2e.browser import CHROMIUM, Browser, free_address, kerf_ui
from e2e.cluster import ROOT
from e2e.pods import container, pod
from e2e.proxy import Proxy
from e2e.standalone import running

BINARY = ROOT / "build/asan/kerf"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
FOCUSED = "document.activeElement"
MARKUP = "<img src=x onerror=alert(1)><b>"


@pytest.fixture
def address(cluster):
    return free_address(cluster.api.network())


@pytest.fixture
def serve(cluster, address, tmp_path):
    @contextmanager
    def serving(*flags):
        flags = flags or [f"--kubeconfig={cluster.dir}/kubeconfig"]
        with kerf_ui(cluster.api.network, tmp_path / "log", BINARY, address, *flags):
            yield f"http://{address}/"

    return serving


@pytest.fixture
def browser(cluster, address):
    """Fails the test if a page throws, breaks its policy, or asks anything of another host."""
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with Browser(cluster.api.network()) as browser:
        yield browser
        browser.value("0")
        assert not browser.errors
        assert {url.split("/")[2] for url in browser.requests if "//" in url} == {address}


def test_each_view_shows_the_cluster_and_follows_it(
    cluster, ns, kerf, create_object, serve, browser
):
    card = cluster.card("node1", "T4")["id"]
    link = f'a.card[href$="{card}"]'
    with serve() as url:
        browser.open(f"{url}#/queue")
        browser.wait_text(".empty", "No pod waits")
        uses = container(gpu=1, gpumem=9216, gpucores=30, then="exec gpu-probe --alloc 2000 --hold")
        [holder] = ns.run(pod("holder", uses, card=card))
        ns.create(pod("waiter", container(gpu=1, gpumem=8192), card=card, on="node1"))
        assert "8192 MiB" in browser.wait_text("tbody tr", f"{ns.name}/waiter")
        browser.press("j", "Enter")
        assert "8192 MiB" in browser.wait_text("#panel .step", "share")
        shared = browser.value("location.href")

        # A quota that is made while the page is open is followed too.
        quota = {"apiVersion": "nos.nebuly.com/v1alpha1", "kind": "ElasticQuota"}
        quota |= {"metadata": {"name": "team"}, "spec": {"min": {"nvidia.com/gpu": 3}}}
        create_object(f"/apis/nos.nebuly.com/v1alpha1/namespaces/{ns.name}/elasticquotas", quota)
        browser.press("2")
        assert "2.4 left" in browser.wait_text("tbody tr", f"{ns.name}/team")

        browser.press("1")
        browser.wait_text(link, "9/")
        browser.click(link)
        assert f"{ns.name}/holder" in browser.wait_text("#panel li", "2032 MiB used, 9216 MiB")
        browser.press("Escape")
        assert browser.value(f"{FOCUSED}.href").endswith(card)
        browser.press("ArrowUp")
        assert browser.value(f"{FOCUSED}.href").endswith(cluster.cards("node1")[0]["id"])

        browser.press("/", *"holder")
        assert browser.texts(".node .name") == ["node1"]
        assert browser.texts("a.card:not(.dimmed)") == browser.texts(link)
        assert browser.value("location.hash") == "#/map?q=holder"
        browser.press("Escape")
        assert browser.texts(".node .name") == ["node1", "node2"]

        wait_for(lambda: '"main"' in kerf("usage", "-n", ns.name, "-ojson"), "the agent's report")
        browser.press("4")
        row = browser.wait_text('[aria-label="Suggested requests"] tr', f"{ns.name}/holder")
        assert "9216 MiB, 30%" in row
        assert len(browser.texts(".day")) == 30

        browser.resize(360, 400)
        for key, shown in ("4", ".day"), ("3", "tbody"), ("2", ".guarantee"), ("1", link):
            browser.press(key)
            browser.wait_text(shown, "")
            assert browser.value("document.documentElement.scrollWidth") <= 360

        # An update leaves the same element with the focus, and the page where it was.
        browser.value(f"window.kept = document.querySelector('{link}'); kept.focus()")
        scrolled = browser.value("scrollY")
        ns.delete(holder)
        browser.wait_text(link, "8/")
        assert scrolled > 0 and browser.value(f"[{FOCUSED} === kept, scrollY]") == [True, scrolled]

        browser.open(shared)
        assert "T4" in browser.wait_text("#panel li", "8192 MiB")


def test_text_stays_text_and_the_theme_can_be_chosen(make_node, serve, browser):
    def paper():
        return browser.value("getComputedStyle(document.body).backgroundColor")

    card = {"id": "GPU-x", "count": 10, "devmem": 1024, "type": MARKUP, "health": False}
    make_node("odd", json.dumps([card]))
    with serve() as url:
        browser.open(f"{url}#/map?show=trouble&node=odd&card=GPU-x")
        browser.wait_text("#panel h2", f"Card 0: {MARKUP}")
        assert browser.texts(".node .name") == ["odd"]
        browser.value(f"location.hash = {json.dumps(f'#/map?q={MARKUP}&pod={MARKUP}/{MARKUP}')}")
        browser.wait_text("#panel", "that is not the name of a pod")
        assert MARKUP in browser.wait_text(".node", "odd")
        assert not browser.texts("main img, aside img")

        light = paper()
        browser.prefer("dark")
        dark = paper()
        browser.press("t")
        assert paper() == light != dark
        browser.open(f"{url}#/nowhere")
        browser.wait_text(".empty", "There is no such view")
        assert paper() == light


def test_the_page_says_when_it_is_out_of_date(cluster, make_node, serve, browser, tmp_path):
    kubeconfig = tmp_path / "kubeconfig"
    with Proxy(cluster, kubeconfig) as proxy:

        def calls_to_agents():
            return sum("/proxy/" in path for _, path, _ in proxy.answers)

        with serve(f"--kubeconfig={kubeconfig}") as url:
            time.sleep(0.5)
            assert calls_to_agents() == 0
            start = time.monotonic()
            browser.open(url)
            browser.wait_text(".node", "node2")
            wait_for(lambda: calls_to_agents() >= 2, "a call to each agent")
            proxy.intercept = lambda *_: (503, '{"message": "out to lunch"}')
            proxy.hang_up()
            browser.wait_text("#banner", "The cluster does not answer")
            assert browser.texts(".node .name") == ["node1", "node2"]
            make_node("meanwhile", '[{"id":"GPU-x","count":10,"devmem":1024,"health":true}]')
            proxy.intercept = lambda *_: None
            browser.wait_text(".node", "meanwhile")
            browser.wait_text("#contact", "Live")
            assert calls_to_agents() <= 2 * (1 + (time.monotonic() - start) / 5)
        browser.wait_text("#banner", "kerf ui does not answer")
        assert browser.value("document.title").startswith("Out of date")
        writes = {path.rpartition("/")[2] for method, path, _ in proxy.answers if method != "GET"}
        assert writes == {"selfsubjectaccessreviews"}

    # A new process numbers its versions anew, and lacks a node that the page has.
    cluster.api.patch("/api/v1/nodes/meanwhile", {"metadata": {"annotations": None}})
    no_cards = dict.fromkeys(("allocatable", "capacity"), {"nvidia.com/gpu": None})
    cluster.api.patch("/api/v1/nodes/meanwhile/status", {"status": no_cards})
    with serve():
        browser.wait_text("#contact", "Live")
        assert browser.texts(".node .name") == ["node1", "node2"]
        assert browser.texts("#banner") == [""]


@pytest.mark.lacks_rights
def test_it_shows_only_what_the_user_may_see(
    cluster, ns, kerf, create_object, address, serve, browser
):
    token = cluster.api.create(f"{ns.path}/serviceaccounts/default/token", {"spec": {}})
    flags = "--kubeconfig", str(cluster.dir / "as-user")
    user = {"name": "u", "user": {"token": token["status"]["token"]}}
    server = {"server": "https://127.0.0.1", "certificate-authority": f"{cluster.dir}/server.crt"}
    config = {
        "current-context": "c",
        "users": [user],
        "clusters": [{"name": "c", "cluster": server}],
    }
    config["contexts"] = [{"name": "c", "context": {"cluster": "c", "user": "u"}}]
    (cluster.dir / "as-user").write_text(json.dumps(config))
    assert "you may not watch" in kerf("ui", f"--listen={address}", *flags, status=1)

    rules = [{"apiGroups": [""], "verbs": ["list", "watch"], "resources": ["nodes", "pods"]}]
    create_object(f"{RBAC}/clusterroles", {"metadata": {"name": "looks"}, "rules": rules})
    subject = {"kind": "ServiceAccount", "name": "default", "namespace": ns.name}
    binding = {"roleRef": {"kind": "ClusterRole", "name": "looks"}, "subjects": [subject]}
    create_object(f"{RBAC}/clusterrolebindings", binding | {"metadata": {"name": "looks"}})
    review = {"user": f"system:serviceaccount:{ns.name}:default"}
    review["resourceAttributes"] = {"verb": "watch", "resource": "nodes"}
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    wait_for(lambda: cluster.api.create(reviews, {"spec": review})["status"]["allowed"], "the role")
    with serve(*flags, "-n", ns.name) as url:
        browser.open(f"{url}#/map?pod=kerf/any")
        browser.wait_text(".controls", "Use is not shown")
        assert "elasticquotas" in browser.wait_text("main p", "you may not read")
        browser.wait_text("#panel", f"shows only the namespace {ns.name}")
        browser.press("4")
        browser.wait_text(".empty", "Usage cannot be shown")


def test_it_answers_only_reads_of_its_own_page(cluster, kerf, address, serve):
    def ask(path, method="GET", **headers):
        connection = http.client.HTTPConnection(address, timeout=60)
        with cluster.api.network():
            connection.request(method, path, headers=headers)
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    with serve(f"--kubeconfig={cluster.dir}/kubeconfig", "--host=gpu.example"):
        for path in "/", "/app.js", "/api/status", "/api/why", "/api/usage":
            assert "default-src 'none'" in ask(path).getheader("Content-Security-Policy")
            assert ask(path, Host="other.example").status == 403
            assert ask(path, "POST").status == ask(path, "DELETE").status == 405
        assert ask("/", Host="localhost:1").status == ask("/", Host="gpu.example").status == 200
        assert ask("/api/status", **{"Sec-Fetch-Site": "cross-site"}).status == 403
        assert ask("/../kubeconfig").status == ask("/api/v1/pods").status == 404
        assert len(json.loads(ask("/api/status?since=-1&run=%00&&=").text)["nodes"]) == 2
        for query, error in {
            "why?namespace=..&pod=x": "not the name of a pod",
            "why?namespace=default&pod=nobody": "not found",
            "usage?days=%ff": "is not a number",
            "usage?by=colour": "colour",
        }.items():
            assert error in json.loads(ask(f"/api/{query}").text)["error"]
        assert "Address already in use" in kerf("ui", f"--listen={address}", status=1)
    assert "is not IP:PORT" in kerf("ui", "--listen=9390", status=1)


def test_the_page_of_a_throwaway_cluster_can_be_opened_from_outside(cluster, tmp_path):
    address, log = free_address(nullcontext()), tmp_path / "log"
    script = ROOT / "scripts/cluster-ui", cluster.dir, address.partition(":")[2]
    with running(nullcontext(), log, "env", f"KERF_BINARY={BINARY}", *script):
        wait_for(lambda: f"Serving http://{address}/" in log.read_text(), "kerf ui")
        connection = http.client.HTTPConnection(address, timeout=60)
        connection.request("GET", "/api/status")
        assert json.load(connection.getresponse())["parts"]["names"] == ["node1", "node2"]
        connection.close()
