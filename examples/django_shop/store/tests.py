"""`django-admin test store` needs no idemtoken, and no schema of it in the test database."""

from unittest import mock

from django.test import TestCase
from idemtoken.testing import FakeIdemtoken

from .models import Order


class Checkout(TestCase):
    databases = {"default", "provider"}

    def setUp(self) -> None:
        self.idem = FakeIdemtoken()
        patch = mock.patch("store.views.idem", self.idem)
        patch.start()
        self.addCleanup(patch.stop)
        self.cart = self.client.get("/")["Location"]

    def pay(self) -> int:
        return self.client.post(f"{self.cart}/pay", {"card": "good"}).status_code

    def test_a_double_click_is_one_order(self) -> None:
        self.assertEqual([self.pay(), self.pay(), Order.objects.count()], [302, 302, 1])

    def test_a_repeat_after_a_loss_is_one_order(self) -> None:
        self.pay()
        self.idem.lose_records()
        self.assertEqual([self.pay(), Order.objects.count()], [302, 1])

    def test_an_outage_is_no_order(self) -> None:
        self.idem.is_down = True
        self.assertEqual([self.pay(), Order.objects.count()], [503, 0])
