"""The cart recipe of docs/recipes.md with a lease, declined cards and 3-D Secure.

The order and its completion commit together, as docs/transactions.md explains.

Start idemtoken on your PostgreSQL database, and then:

    pip install -r examples/django_shop/requirements.txt
    export PGHOST=127.0.0.1 PGUSER=shop PGPASSWORD=… PGDATABASE=shop
    export SHOP_IDEMTOKEN=http://127.0.0.1:8080 SHOP_SECRET=a-long-random-text
    export PYTHONPATH=examples/django_shop DJANGO_SETTINGS_MODULE=store.settings
    django-admin migrate --run-syncdb
    django-admin runserver
"""

import secrets
from collections.abc import Callable

from django.conf import settings
from django.db import connection
from django.db.models import F
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils.cache import add_never_cache_headers
from django.views.decorators.http import require_POST
from idemtoken import GrantLost, Idemtoken, Json, NoEffect, Operation, Refused, ResultNotKept, Unavailable

from . import provider
from .models import Cart, Order, Payment

idem = Idemtoken(settings.IDEMTOKEN_URL)


@require_POST
def pay(request: HttpRequest, cart_id: int) -> HttpResponse:
    cart, card = get_object_or_404(Cart, pk=cart_id), request.POST["card"]
    if not is_own(request, cart):
        return cart_page(request, cart)
    if cart.awaited_payment:
        # The shopper has left the bank's page. Another card is charged only once the first can no longer be.
        awaited = provider.get(cart.awaited_payment)
        if awaited.card != card:
            awaited = provider.cancel(awaited.pk)
        if awaited.status == "paid":
            return redirect("back_from_bank", cart.pk, awaited.pk)
        if awaited.status != "needs_approval":
            start_next_round(cart)
            cart.refresh_from_db()

    # A key made of the cart, and not a token, so that two tabs are one order.
    key = f"{cart.pk}:{cart.payment_round}"

    def charge_and_order(_grant: Json) -> str:
        # A charge cannot roll back. After a takeover, the first one counts, even if the cart or the card has changed.
        payment = provider.find(key) or provider.charge(card, cart.cents, idempotency_key=key)
        if payment.status == "needs_approval":
            # A grant ends with its request. The return from the bank is a second operation.
            Cart.objects.filter(pk=cart.pk).update(awaited_payment=payment.pk)
            return reverse("bank", args=[cart.pk, payment.pk])
        return end_round(cart, payment)

    return once(request, cart, {"scope": "pay", "key": key}, charge_and_order)


def back_from_bank(request: HttpRequest, cart_id: int, payment_id: int) -> HttpResponse:
    # It asks for no session: a payment that the bank has approved becomes an order even if the session has ended.
    cart = get_object_or_404(Cart, pk=cart_id)
    if payment_id != cart.awaited_payment:
        return redirect("cart", cart.pk)

    def order_if_paid(_grant: Json) -> str:
        payment = provider.get(payment_id)
        if payment.status == "needs_approval":
            raise NoEffect("Your bank has not approved the payment yet.")
        return end_round(cart, payment)

    return once(request, cart, {"scope": "approved-payment", "key": payment_id}, order_if_paid)


def once(request: HttpRequest, cart: Cart, operation: Operation, work: Callable[[Json], str]) -> HttpResponse:
    """The work returns the address of the next page, and every duplicate is sent there too."""
    operation |= {"subject": cart.shopper, "first_sent_at": cart.created_at, "lease_seconds": 3, "wait_ms": 5000}

    def find() -> str | None:
        return reverse("cart", args=[cart.pk]) if Order.objects.filter(cart=cart).exists() else None

    try:
        # With `connection`, the completion joins the transaction of ATOMIC_REQUESTS. Both commit, or neither does.
        return redirect(idem.once(operation, work, connection=connection, find=find).result)
    except ResultNotKept:
        return redirect("cart", cart.pk)
    except NoEffect as failure:
        return cart_page(request, cart, str(failure), 402)
    except (Refused, GrantLost) as error:
        if isinstance(error, Refused) and error.status not in (409, 410):
            # A fault in this call, such as a time with no zone. Another try would not help.
            raise
        return cart_page(request, cart, "A payment for this cart has started. Send it again to check.", 409)
    except Unavailable:
        return cart_page(request, cart, "We cannot confirm a payment just now. Please reload this page.", 503)


def end_round(cart: Cart, payment: Payment) -> str:
    if payment.status == "paid":
        Order.objects.create(cart=cart, payment=str(payment.pk), cents=payment.cents)
        return reverse("cart", args=[cart.pk])
    start_next_round(cart)
    return reverse("cart", args=[cart.pk]) + "?declined"


def start_next_round(cart: Cart) -> None:
    """The provider would answer this round's key with the same refusal for ever, so the next try needs a new one."""
    unless_started = Cart.objects.filter(pk=cart.pk, payment_round=cart.payment_round)
    unless_started.update(payment_round=F("payment_round") + 1, awaited_payment=None)


def current_cart(request: HttpRequest) -> HttpResponse:
    shopper = request.session.setdefault("shopper", secrets.token_hex(8))
    cart = Cart.objects.filter(shopper=shopper, order=None).first() or Cart.objects.create(shopper=shopper, cents=1800)
    return redirect("cart", cart.pk)


def show_cart(request: HttpRequest, cart_id: int) -> HttpResponse:
    notice = "Your card was declined. Try again, or try another one." if "declined" in request.GET else ""
    return cart_page(request, get_object_or_404(Cart, pk=cart_id), notice)


def is_own(request: HttpRequest, cart: Cart) -> bool:
    return bool(cart.shopper == request.session.get("shopper"))


def cart_page(request: HttpRequest, cart: Cart, notice: str = "", status: int = 200) -> HttpResponse:
    if not is_own(request, cart):
        return render(request, "page.html", {"in_another_session": True}, status=403)
    order = Order.objects.filter(cart=cart).first()
    response = render(request, "page.html", {"cart": cart, "order": order, "notice": notice}, status=status)
    # So that Back asks for the page again, and a cart that is paid shows its order.
    add_never_cache_headers(response)
    return response
