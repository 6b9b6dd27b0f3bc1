"""`once` inside Django's own transactions, with no `connection=`. test_python_client.py runs this file."""

import os
import sys
import unittest
import uuid
from concurrent.futures import ThreadPoolExecutor

import django
from django.conf import settings
from django.db import connection, models, transaction
from django.http import HttpResponse
from django.test import Client, TestCase
from django.urls import path
from idemtoken import Idemtoken, Refused

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:", "ATOMIC_REQUESTS": True}
settings.configure(DATABASES={"default": database}, ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="a test")
django.setup()
idem = Idemtoken(os.environ["SERVICE"])


class Order(models.Model):
    key = models.TextField()

    class Meta:
        app_label = "shop"


def order(request, key):
    operation = {"scope": "pay", "subject": 42, "key": key, "lease_seconds": 1, "wait_ms": int(request.GET["wait"])}
    own = Order.objects.filter(key=key)
    find = {"query": own.all, "exists": own.exists, "none": None}[request.GET.get("find", "query")]
    if "hook" in request.GET:
        transaction.on_commit(lambda: 1 / 0)
    try:
        for _ in range(int(request.GET.get("times", 1))):
            outcome = idem.once(operation, lambda _: Order.objects.create(key=key).pk, find=find)
    except Refused as refused:
        return HttpResponse(refused.code)
    if "raises" in request.GET:
        raise OSError
    return HttpResponse(f"replayed={outcome.replayed} rows={own.count()}")


def slow_order(request, key):
    operation = {"scope": "pay", "subject": 42, "key": key, "lease_seconds": 1, "renew": False}
    idem.once(operation, lambda _: Order.objects.create(key=key).pk)
    with ThreadPoolExecutor() as rival:
        rival.submit(idem.once, operation | {"wait_ms": 20_000}, lambda _: "the rival's").result()
    transaction.on_commit(lambda: receipts.append(key))
    return HttpResponse()


receipts = []
urlpatterns = [path("<key>", order), path("slow/<key>", slow_order)]


def requests_of_one_key(*queries):
    key, client = uuid.uuid4().hex, Client(raise_request_exception=False)
    replies = [client.post(f"/{key}?{query}") for query in queries]
    return [reply.content.decode() if reply.status_code == 200 else reply.status_code for reply in replies]


FIRST, AGAIN = "replayed=False rows=1", "replayed=True rows=1"


class InRequests(unittest.TestCase):
    def test_a_commit_completes(self):
        with self.assertNoLogs("idemtoken"):
            assert requests_of_one_key("wait=0&find=exists", "wait=0") == [FIRST, AGAIN]

    def test_an_earlier_hook_that_raises_drops_no_completion(self):
        assert requests_of_one_key("wait=0&find=none&hook", "wait=20000&find=none") == [500, AGAIN]

    def test_the_same_key_twice_in_one_request_is_one_order(self):
        assert requests_of_one_key("wait=0&find=none&times=2", "wait=0") == [AGAIN, AGAIN]

    def test_a_rollback_is_logged_and_never_thanked_for(self):
        with self.assertLogs("idemtoken", "ERROR") as log:
            assert requests_of_one_key("wait=0&raises", "wait=20000", "wait=0") == [500, FIRST, AGAIN]
        assert ["rolled back" in line for line in log.output] == [True]

    def test_a_lost_grant_is_logged_and_the_views_own_hooks_run(self):
        with self.assertLogs("idemtoken", "ERROR") as log:
            assert Client().post("/slow/lost").status_code == 200
        assert (receipts, ["grant was lost" in line for line in log.output]) == (["lost"], [True])


class InATestCase(TestCase):
    def test_it_completes_with_no_commit(self):
        assert requests_of_one_key("wait=0", "wait=0") == [FIRST, AGAIN]


with connection.schema_editor() as editor:
    editor.create_model(Order)
unittest.main(argv=sys.argv)
