"""kerf's evaluator of selectors against the stock kube-scheduler's.

kerf answers first, and the scheduler confirms many answers with one pod. Expressions that are true,
and the opposites of those that are false, are joined by && in a claim that must be allocated.
Those that fail are joined by ||, each as `E ? true : true`: that claim must fail, and would be
allocated if any of them had a value. A batch that is not confirmed is halved until the cause is
alone.
"""

import itertools
import json
import os
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.api import ApiError, wait_for
from e2e.cluster import ROOT
from e2e.expressions import DEVICE, DRIVER, Generator, expand, written
from e2e.pods import container, node_of, pod

RESOURCES = "/apis/resource.k8s.io/v1"
EVALUATOR = ROOT / "build/asan/tests/unit/evaluate-selectors"
GENERATED = 40000 if os.environ.get("KERF_THOROUGH") else 2000
SEED = int(os.environ.get("KERF_SEED", 1))
MOST_BYTES = 10240  # of a selector
FRAMES = {"true": "({}\n)", "false": "!({}\n)", "failed": "(({}\n)?true:true)"}


def kerfs_answers(expressions):
    given = json.dumps({"driver": DRIVER, "device": DEVICE, "expressions": expressions})
    return subprocess.check_output(EVALUATOR, input=given, text=True).splitlines()


def batches(answer, expressions):
    batch, size = [], 0
    for text in expressions:
        length = len(FRAMES[answer].format(text).encode()) + len("&&")
        if size + length > MOST_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(text)
        size += length
    if batch:
        yield batch


class StockScheduler:
    def __init__(self, ns):
        self.ns, self.numbers = ns, itertools.count()

    def outcome(self, one):
        latest = self.ns.latest(one)
        if node_of(latest):
            return "true"
        for condition in latest["status"].get("conditions", []):
            message = condition.get("message", "")
            if "CEL runtime error" in message:
                # A panic ends the whole selector, and would hide the rest of a batch.
                return "panicked" if "internal error" in message else "failed"
            if "cannot allocate all claims" in message:
                return "false"
        return None

    def evaluate(self, selector):
        """With admin access, every claim can have the one device."""
        name = f"n{next(self.numbers)}"
        claims = f"{RESOURCES}/namespaces/{self.ns.name}/resourceclaims"
        exactly = {"deviceClassName": DRIVER, "adminAccess": True}
        exactly["selectors"] = [{"cel": {"expression": selector}}]
        spec = {"devices": {"requests": [{"name": "one", "exactly": exactly}]}}
        try:
            self.ns.api.create(claims, {"metadata": {"name": name}, "spec": spec})
        except ApiError as error:
            return f"invalid: {str(error)[-300:]}"
        uses = [{"name": "one", "resourceClaimName": name}]
        one = self.ns.create(pod(name, container(), on="made", resourceClaims=uses))
        assert one["spec"]["schedulerName"] == "default-scheduler"
        outcome = wait_for(lambda: self.outcome(one), f"an answer to {selector}", period=0.02)
        self.ns.delete(one, force=True)
        self.ns.api.delete(f"{claims}/{name}")
        return outcome

    def differences(self, answer, batch):
        """Some of the expressions to which the scheduler has another answer, with that answer."""
        joint, expected = ("||", "failed") if answer == "failed" else ("&&", "true")
        if self.evaluate(joint.join(map(FRAMES[answer].format, batch))) == expected:
            return []
        if len(batch) == 1:
            return [f"{batch[0]}\n  kerf: {answer}; stock: {self.evaluate(batch[0])}"]
        half = len(batch) // 2
        found = self.differences(answer, batch[:half]) or self.differences(answer, batch[half:])
        return found or [f"only together: {batch}"]

    def compare(self, expressions, answers):
        assert not [
            (e, a) for e, a in zip(expressions, answers, strict=True) if a.startswith("refused")
        ]
        work = [
            (answer, batch)
            for answer in FRAMES
            for batch in batches(
                answer,
                [e for e, a in zip(expressions, answers, strict=True) if a.startswith(answer)],
            )
        ]
        with ThreadPoolExecutor(4) as pool:
            return [
                line for found in pool.map(lambda w: self.differences(*w), work) for line in found
            ]


@pytest.fixture
def stock(make_namespace, make_node, create_object):
    make_node("made", "[]")
    selectors = [{"cel": {"expression": f"device.driver == '{DRIVER}'"}}]
    device_class = {"metadata": {"name": DRIVER}, "spec": {"selectors": selectors}}
    create_object(f"{RESOURCES}/deviceclasses", device_class)
    pool = {"name": "made", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": "made", "pool": pool, "devices": [DEVICE]}
    create_object(f"{RESOURCES}/resourceslices", {"metadata": {"name": "made"}, "spec": spec})
    scheduler = StockScheduler(
        make_namespace(labels={"resource.kubernetes.io/admin-access": "true"})
    )
    wait_for(lambda: scheduler.evaluate("true") == "true", "the scheduler to see the device")
    return scheduler


def test_written_selectors_mean_what_they_do_to_the_stock_scheduler(stock):
    expressions = written()
    differences = stock.compare(expressions, kerfs_answers(expressions))
    assert not differences, "\n".join(differences)


def test_random_selectors_mean_what_they_do_to_the_stock_scheduler(stock):
    generator, expressions = Generator(SEED), {}
    while len(expressions) < GENERATED:
        expressions[generator.expression()] = None
    answers = kerfs_answers(list(expressions))
    counts = Counter(answer.partition(":")[0] for answer in answers)
    print(f"{len(written())} written and {GENERATED} random selectors: {dict(counts)}")
    assert all(counts[answer] > GENERATED / 10 for answer in FRAMES)
    differences = stock.compare(list(expressions), answers)
    assert not differences, "\n".join(differences)


@pytest.mark.parametrize("answer", FRAMES)
def test_a_wrong_answer_is_found_in_a_batch(stock, answer):
    samples = {"true": "@.yes", "false": "@.no", "failed": "@.missing"}
    for other in samples.keys() - {answer}:
        [found] = stock.differences(answer, [expand(samples[answer]), expand(samples[other])])
        assert found.endswith(f"kerf: {answer}; stock: {other}")


def test_a_version_in_a_list_of_strings_is_false_where_the_stock_scheduler_panics(stock):
    expression = expand("@.capability in ['8.0.0']")
    assert (kerfs_answers([expression]), stock.evaluate(expression)) == (["false"], "panicked")
