"""The form recipe of docs/recipes.md with a lease, and a JSON API with Idempotency-Key."""

import os
import secrets
import sqlite3

import orders
from flask import Flask, abort, jsonify, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from idemtoken import NO_EFFECT, GrantLost, Idemtoken, NoEffect, Operation, Refused, Unavailable
from idemtoken.wsgi import IdempotencyMiddleware

# The client renews it while the work runs. It lapses when a worker dies, and then a repeat finishes the order.
LEASE_SECONDS = 3

TRY_AGAIN = "Your order is not confirmed yet. Please send this form again."
USED_IN_ANOTHER_SESSION = "This form was already sent in another session. If that was you, please do not order again."

idem = Idemtoken(os.environ["SHOP_IDEMTOKEN"])
orders.create_tables()

app = Flask(__name__)
# The secret must outlive the process. With a new one, a shopper is a stranger, who cannot finish an order.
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
    # With no-store, Back asks for the page again, so a used form shows its order.
    return render_template(template, **shown, **values), status, {"Cache-Control": "no-store"}


@app.get("/")
def checkout() -> ResponseReturnValue:
    # The form's first token is its reference. It stays in the address, and the order is stored under it.
    return redirect(url_for("form", reference=idem.issue("checkout", shopper())), 303)


@app.get("/checkout/<reference>")
def form(reference: str) -> ResponseReturnValue:
    notice = None
    if order_id := request.args.get("after_order", type=int):
        notice = f"That form became order #{order_id}, so your changes were not ordered. Send this for a new order."
    return order_or_form(orders.find(reference), reference, notice)


@app.post("/checkout/<reference>")
def submit(reference: str) -> ResponseReturnValue:
    token, sku, quantity = request.form["token"], request.form.get("sku"), request.form.get("quantity", type=int)
    operation: Operation = {"scope": "checkout", "subject": shopper(), "token": token}
    operation |= {"wait_ms": 5000, "lease_seconds": LEASE_SECONDS}
    notice, needs_new_token = TRY_AGAIN, False
    try:
        if not session.get("protected", True):
            return redirect(url_for("confirmation", order_id=orders.place(shopper(), None, sku, quantity)), 303)
        needs_new_token = idem.once(operation, lambda _: orders.place(shopper(), reference, sku, quantity)).replayed
    except orders.Busy:
        raise
    except (NoEffect, orders.Unfinished) as failure:
        notice = str(failure)
    except (Refused, GrantLost) as error:
        if isinstance(error, Refused) and error.status not in (409, 410):
            # A fault in this call, such as a wrong API key. Another try would not help.
            raise
        needs_new_token = True

    order = orders.find(reference)
    is_changed = order and (order["sku"], order["quantity"]) != (sku, quantity)
    if order and is_changed and order["customer"] == shopper() and order["paid"]:
        new_reference = idem.issue("checkout", shopper())
        address = url_for("form", reference=new_reference, after_order=order["id"], sku=sku, quantity=quantity)
        return redirect(address, 303)
    if needs_new_token and not (order and order["paid"]):
        # The order is still stored under the reference, so the new token cannot make a second one.
        token = idem.issue("checkout", shopper())
    return order_or_form(order, token, notice, 409)


def order_or_form(order: sqlite3.Row | None, token: str, notice: str | None, status: int = 200) -> ResponseReturnValue:
    if order is None:
        return page("checkout.html", status, notice=notice, token=token)
    if order["customer"] != shopper():
        return page("checkout.html", status, notice=USED_IN_ANOTHER_SESSION)
    if not order["paid"]:
        return page("checkout.html", status, notice=notice or TRY_AGAIN, token=token, begun=order)
    return redirect(url_for("confirmation", order_id=order["id"]), 303)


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
    # A form's reference has no slash, so the two kinds of name cannot collide.
    name = f"{granted['account']}/{granted['key']}"
    order_id = orders.place(granted["account"], name, payload.get("sku"), payload.get("quantity"))
    return jsonify(order_id=order_id), 201


@app.errorhandler(NoEffect)
def rejected(failure: NoEffect) -> ResponseReturnValue:
    return problem(400, str(failure))


@app.errorhandler(orders.Unfinished)
def unfinished(failure: orders.Unfinished) -> ResponseReturnValue:
    """The key is released. Otherwise the repeat that could finish the order would only get this reply."""
    return problem(503, str(failure))


@app.errorhandler(Unavailable)
@app.errorhandler(orders.Busy)
def unavailable(_: Exception) -> ResponseReturnValue:
    message = "We cannot take orders just now. Please try again in a moment."
    if request.path.startswith("/api/"):
        return problem(503, message)
    # The same token, so that trying again cannot make a second order.
    return page("checkout.html", 503, notice=message, token=request.form.get("token"))


def problem(status: int, title: str) -> ResponseReturnValue:
    """NO_EFFECT tells the middleware to release the key, so that the client can use it again."""
    return jsonify(status=status, title=title), status, {"Content-Type": "application/problem+json", **NO_EFFECT}
