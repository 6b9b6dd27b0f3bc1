"""Stands in for a payment provider. Like a real one, it charges once for each idempotency key."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from .models import Payment

STATUS_OF_CARD = {"good": "paid", "secure": "needs_approval"}
payments = Payment.objects.using("provider")


def charge(card: str, cents: int, idempotency_key: str) -> Payment:
    details = {"card": card, "cents": cents, "status": STATUS_OF_CARD.get(card, "declined")}
    payment, _ = payments.get_or_create(idempotency_key=idempotency_key, defaults=details)
    return payment


def find(idempotency_key: str) -> Payment | None:
    return payments.filter(idempotency_key=idempotency_key).first()


def get(payment_id: int) -> Payment:
    return payments.get(pk=payment_id)


def cancel(payment_id: int) -> Payment:
    """Too late if the bank has approved it. Returns the payment as it then is."""
    payments.filter(pk=payment_id, status="needs_approval").update(status="cancelled")
    return get(payment_id)


def bank_page(request: HttpRequest, cart_id: int, payment_id: int) -> HttpResponse:
    """The bank's 3-D Secure page. It sends the shopper back to the shop."""
    if request.method != "POST":
        return render(request, "page.html", {"at_bank": True})
    new_status = "paid" if "approve" in request.POST else "declined"
    payments.filter(pk=payment_id, status="needs_approval").update(status=new_status)
    return redirect("back_from_bank", cart_id, payment_id)
