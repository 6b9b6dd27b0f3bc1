"""The shop's own database. Its UNIQUE column makes `place` safe to run again, so a lease is safe too."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from idemtoken import NoEffect

DATA = Path(os.environ["SHOP_DATA"])
PAYMENT_SECONDS = 0.8

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS products (sku TEXT PRIMARY KEY, name TEXT, cents INTEGER, stock INTEGER);
INSERT OR IGNORE INTO products VALUES
    ('mug', 'Stoneware mug', 1800, 500), ('notebook', 'Linen notebook', 1200, 500), ('teapot', 'Iron teapot', 6400, 2);
CREATE TABLE IF NOT EXISTS orders (
    id INTEGER PRIMARY KEY,
    customer TEXT NOT NULL,
    -- The form's reference, or the Idempotency-Key. Only this database can commit it with the order.
    operation TEXT UNIQUE,
    sku TEXT NOT NULL REFERENCES products,
    quantity INTEGER NOT NULL,
    paid INTEGER NOT NULL DEFAULT FALSE
);
"""
# It names no customer, so that a form's order is found even after the shopper's session has ended.
LOOKUP = "SELECT * FROM orders WHERE operation = ?"


class Busy(NoEffect):
    """Another writer holds the database. The same request can be sent again."""


class Unfinished(Exception):
    """The order has begun, and may have been charged. It is no NoEffect, so its grant stays listed."""


@contextmanager
def connect() -> Iterator[sqlite3.Connection]:
    """Commits when the block ends, and rolls back on an error."""
    try:
        with closing(sqlite3.connect(DATA / "shop.db", timeout=2)) as db, db:
            db.row_factory = sqlite3.Row
            yield db
    except sqlite3.OperationalError as error:
        if "database is locked" not in str(error):
            raise
        raise Busy from error


def create_tables() -> None:
    with connect() as db:
        db.executescript(SCHEMA)


def products() -> list[sqlite3.Row]:
    with connect() as db:
        return db.execute("SELECT * FROM products").fetchall()


def of(customer: str) -> list[sqlite3.Row]:
    with connect() as db:
        query = "SELECT * FROM orders JOIN products USING (sku) WHERE customer = ? AND paid ORDER BY id DESC"
        return db.execute(query, [customer]).fetchall()


def find(operation: str | None) -> sqlite3.Row | None:
    with connect() as db:
        return next(db.execute(LOOKUP, [operation]), None)


def place(customer: str, operation: str | None, sku: Any, quantity: Any) -> int:
    """Returns the order's id. If a worker died half way through this operation, it finishes that worker's order."""
    order = find(operation) or reserve(customer, operation, sku, quantity)
    if order["customer"] != customer:
        raise NoEffect("This was already sent in another session.")
    if (order["sku"], order["quantity"]) != (sku, quantity):
        message = f"This was already sent as {order['quantity']} × {order['sku']}. Send that again to finish it."
        raise NoEffect(message) if order["paid"] else Unfinished(message)
    if not order["paid"]:
        charge(idempotency_key=f"order-{order['id']}")
        try:
            with connect() as db:
                db.execute("UPDATE orders SET paid = TRUE WHERE id = ?", [order["id"]])
        except Busy as error:
            raise Unfinished("Your order is not confirmed yet. Please send it again.") from error
    return int(order["id"])


def reserve(customer: str, operation: str | None, sku: Any, quantity: Any) -> sqlite3.Row:
    """Returns the new order, or the one that another worker has just begun."""
    if not isinstance(sku, str) or type(quantity) is not int or not 1 <= quantity <= 99:
        raise NoEffect("Choose a product, and a quantity from 1 to 99.")
    with connect() as db:
        # The write lock comes before the lookup, so two workers cannot both find nothing.
        db.execute("BEGIN IMMEDIATE")
        order: sqlite3.Row | None = db.execute(LOOKUP, [operation]).fetchone()
        if order is None:
            take_stock = "UPDATE products SET stock = stock - ? WHERE sku = ? AND stock >= ?"
            if not db.execute(take_stock, [quantity, sku, quantity]).rowcount:
                raise NoEffect("We do not have that many in stock. Change your order and try again.")
            insert = "INSERT INTO orders (customer, operation, sku, quantity) VALUES (?, ?, ?, ?) RETURNING *"
            [order] = db.execute(insert, [customer, operation, sku, quantity])
        return order


def charge(idempotency_key: str) -> None:
    """Call your payment provider here, with this key. It takes a while, which is when people click again."""
    time.sleep(PAYMENT_SECONDS)
