"""A checkout that takes each order once: a form with a token, and a JSON API with Idempotency-Key."""

import os
import secrets
import sqlite3

import orders
from flask import Flask, abort, jsonify, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from idemtoken import NO_EFFECT, GrantLost, Idemtoken, NoEffect, Operation, Refused, ResultNotKept, Unavailable
from idemtoken.wsgi import IdempotencyMiddleware

# The client renews it while the work runs. It lapses when a worker dies, and then a repeat finishes the order.
LEASE_SECONDS = 3

idem = Idemtoken(os.environ["SHOP_IDEMTOKEN"])
orders.create_tables()

app = Flask(__name__)
# The secret must outlive the process. With a new one, a shopper is a stranger, and a resubmit is a second order.
app.secret_key = (orders.DATA / "secret").read_bytes()
app.wsgi_app = IdempotencyMiddleware(  # type: ignore[method-assign]
    app.wsgi_app,
    client=idem,
    # A real API returns the authenticated account here, so that its clients' keys cannot collide.
    account=lambda environ: "demo-account",
    required=lambda environ: environ["PATH_INFO"].startswith("/api/"),
    lease_seconds=LEASE_SECONDS,
)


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
    notice = None
    if order_id := request.args.get("after_order", type=int):
        notice = f"That form became order #{order_id}, so your changes were not ordered. Send this for a new order."
    return page("checkout.html", notice=notice, token=token, reference=token)


@app.post("/orders")
def order_from_form() -> ResponseReturnValue:
    # The reference is the form's first token. It stays when an expired token is replaced, and it names the order.
    token, reference = request.form["token"], request.form["reference"]
    sku, quantity = request.form.get("sku"), request.form.get("quantity", type=int)
    operation: Operation = {
        "scope": "checkout",
        "subject": shopper(),
        "token": token,
        "fingerprint": [sku, quantity],
        "wait_ms": 5000,
        "lease_seconds": LEASE_SECONDS,
    }
    try:
        if session.get("protected", True):
            # After a 410 or a blank result, only our own table knows whether there is an order.
            order_id = idem.once(
                operation,
                lambda _: orders.place(shopper(), reference, sku, quantity),
                find=lambda: orders.find(shopper(), reference),
            ).result
        else:
            order_id = orders.place(shopper(), None, sku, quantity)
    except (GrantLost, ResultNotKept):
        return new_form(reference)
    except Refused as refused:
        return answer_refusal(refused, token, reference)
    except orders.Busy:
        raise
    except NoEffect as failure:
        return form_again(str(failure), token, reference)
    # After a 410, idemtoken has no fingerprint to compare.
    order = own_order(order_id)
    if (order["sku"], order["quantity"]) != (sku, quantity):
        return form_for_the_changes(order_id)
    return redirect(url_for("confirmation", order_id=order_id), 303)


def answer_refusal(refused: Refused, token: str, reference: str) -> ResponseReturnValue:
    if refused.status not in (409, 410, 422):
        # A fault in this call, such as a wrong API key. Another try would not help.
        raise refused
    if refused.code == "token_invalid":
        return new_form(reference)
    if refused.code != "fingerprint_mismatch":
        # A void token is never taken over, so its holder's death would lock the form.
        return new_form(reference, "Your order is still being placed. Send this again to check.")
    if order_id := orders.find(shopper(), reference):
        return form_for_the_changes(order_id)
    return form_again("This form was sent with other choices. Send those again to finish it.", token, reference)


def form_for_the_changes(order_id: int) -> ResponseReturnValue:
    token, sku, quantity = idem.issue("checkout", shopper()), request.form.get("sku"), request.form.get("quantity")
    return redirect(url_for("form", token=token, after_order=order_id, sku=sku, quantity=quantity), 303)


def new_form(reference: str, notice: str = "This form has expired. Please send it again.") -> ResponseReturnValue:
    """The first token stays the reference, so an order that is still on its way is not made twice."""
    return form_again(notice, idem.issue("checkout", shopper()), reference)


def form_again(notice: str, token: str | None, reference: str | None, status: int = 409) -> ResponseReturnValue:
    return page("checkout.html", status, notice=notice, token=token, reference=reference)


@app.get("/orders/<int:order_id>")
def confirmation(order_id: int) -> ResponseReturnValue:
    return page("confirmation.html", order=own_order(order_id))


def own_order(order_id: int) -> sqlite3.Row:
    return next((order for order in orders.of(shopper()) if order["id"] == order_id), None) or abort(404)


@app.post("/protection")
def switch_protection() -> ResponseReturnValue:
    session["protected"] = "on" in request.form
    return redirect(url_for("checkout"), 303)


@app.post("/api/orders")
def order_from_api() -> ResponseReturnValue:
    """The middleware lets only one copy of a request get here. It gives the other copies this reply."""
    granted, payload = request.environ["idemtoken"], request.get_json(silent=True)
    if not isinstance(payload, dict):
        raise NoEffect("The body must be a JSON object, sent as application/json.")
    order_id = orders.place(granted["account"], granted["key"], payload.get("sku"), payload.get("quantity"))
    return jsonify(order_id=order_id), 201


@app.errorhandler(NoEffect)
def rejected(failure: NoEffect) -> ResponseReturnValue:
    return problem(400, str(failure))


@app.errorhandler(Unavailable)
@app.errorhandler(orders.Busy)
def unavailable(_: Exception) -> ResponseReturnValue:
    message = "We cannot take orders just now. Please try again in a moment."
    if request.path.startswith("/api/"):
        return problem(503, message)
    # The same token, so that trying again cannot make a second order.
    return form_again(message, request.form.get("token"), request.form.get("reference"), 503)


def problem(status: int, title: str) -> ResponseReturnValue:
    """NO_EFFECT tells the middleware to release the key, so that the client can use it again."""
    return jsonify(status=status, title=title), status, {"Content-Type": "application/problem+json", **NO_EFFECT}
