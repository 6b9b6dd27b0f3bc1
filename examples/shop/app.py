"""A checkout that takes each order once: a form with a token, and a JSON API with Idempotency-Key."""

import os
import secrets

import orders
from flask import Flask, abort, jsonify, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from once import Idemtoken, NoEffect, Refused, Unavailable

app = Flask(__name__)
app.secret_key = secrets.token_bytes()
idem = Idemtoken(os.environ["SHOP_IDEMTOKEN"])
orders.create_tables()


def shopper() -> str:
    return str(session.setdefault("shopper", secrets.token_hex(8)))


def page(template: str, status: int = 200, **values: object) -> ResponseReturnValue:
    shown = {"products": orders.products(), "orders": orders.of(shopper()), "protected": session.get("protected", True)}
    return render_template(template, **shown, **values), status


@app.get("/")
def checkout() -> ResponseReturnValue:
    # Each form has its own address, so Back finds the same token even where the browser fetches the page again.
    return redirect(url_for("form", token=idem.issue("checkout", shopper())), 303)


@app.get("/checkout/<token>")
def form(token: str) -> ResponseReturnValue:
    return page("checkout.html", token=token)


@app.post("/orders")
def order_from_form() -> ResponseReturnValue:
    token, sku, quantity = (
        request.form.get("token", ""),
        request.form.get("sku"),
        request.form.get("quantity", type=int),
    )
    name = f"token:{token}"
    operation = {
        "scope": "checkout",
        "subject": shopper(),
        "token": token,
        "fingerprint": [sku, quantity],
        "wait_ms": 5000,
    }
    try:
        if session.get("protected", True):
            order_id = idem.once(operation, lambda _: orders.place(shopper(), name, sku, quantity)).result
        else:
            order_id = orders.place(shopper(), None, sku, quantity)
    except NoEffect as failure:
        return page("checkout.html", 409, token=token, notice=str(failure))
    except Refused as refused:
        # A refusal never means "it did not run": only our own table can say that.
        order_id = orders.find(shopper(), name)
        if refused.code == "fingerprint_mismatch" and order_id:
            notice = f"That form became order #{order_id}, so your changes were not ordered. Send this for a new order."
            return page("checkout.html", 409, token=idem.issue("checkout", shopper()), notice=notice)
        if not order_id and refused.code == "token_invalid":
            notice = "This form has expired, and we have no order from it. Please send it again."
            return page("checkout.html", 409, token=idem.issue("checkout", shopper()), notice=notice)
        if not order_id:
            return page(
                "checkout.html", 409, token=token, notice="Your order is still being placed. Send this again to check."
            )
    return redirect(url_for("confirmation", order_id=order_id), 303)


@app.get("/orders/<int:order_id>")
def confirmation(order_id: int) -> ResponseReturnValue:
    order = next((order for order in orders.of(shopper()) if order["id"] == order_id), None) or abort(404)
    return page("confirmation.html", order=order)


@app.post("/protection")
def switch_protection() -> ResponseReturnValue:
    session["protected"] = "on" in request.form
    return redirect(url_for("checkout"), 303)


@app.post("/api/orders")
def order_from_api() -> ResponseReturnValue:
    """Answers as the IETF draft "The Idempotency-Key HTTP Header Field" describes."""
    # The draft puts the key in quotes, and most clients leave them out.
    key = request.headers.get("Idempotency-Key", "").strip('"')
    payload = request.get_json(silent=True)
    if not key:
        return problem(400, "Idempotency-Key is missing")
    if not isinstance(payload, dict):
        return problem(400, "The body must be a JSON object, sent as application/json")

    # A real API uses the authenticated account here, so that clients' keys cannot collide.
    account = "demo-account"

    def place(_: object) -> dict[str, int]:
        return {"order_id": orders.place(account, f"key:{account}:{key}", payload.get("sku"), payload.get("quantity"))}

    try:
        outcome = idem.once({"scope": "api-order", "subject": account, "key": key, "fingerprint": payload}, place)
    except NoEffect as failure:
        return problem(400, str(failure))
    except Refused as refused:
        if refused.code == "fingerprint_mismatch":
            return problem(422, "Idempotency-Key is already used for another payload")
        if refused.code == "already_granted":
            return problem(409, "A request with this Idempotency-Key is still in flight")
        return problem(400, str(refused))
    return jsonify(outcome.result), 201


@app.errorhandler(Unavailable)
def unavailable(_: Unavailable) -> ResponseReturnValue:
    message = "We cannot take orders just now. Please try again in a moment."
    if request.path.startswith("/api/"):
        return problem(503, message)
    # The same token, so that trying again cannot make a second order.
    return page("checkout.html", 503, token=request.form.get("token"), notice=message)


def problem(status: int, title: str) -> ResponseReturnValue:
    return jsonify(status=status, title=title), status, {"Content-Type": "application/problem+json"}
