"""The shop's own database. It knows nothing of idemtoken, apart from one UNIQUE column."""

import os
import sqlite3
import time
from contextlib import closing
from typing import Any

from once import NoEffect

PAYMENT_SECONDS = 0.8

SCHEMA = """
CREATE TABLE IF NOT EXISTS products (sku TEXT PRIMARY KEY, name TEXT, cents INTEGER, stock INTEGER);
INSERT OR IGNORE INTO products VALUES
    ('mug', 'Stoneware mug', 1800, 500), ('notebook', 'Linen notebook', 1200, 500), ('teapot', 'Iron teapot', 6400, 2);
CREATE TABLE IF NOT EXISTS orders (
    id INTEGER PRIMARY KEY,
    -- The token or key. Only this database can commit it together with the order.
    operation TEXT UNIQUE,
    customer TEXT NOT NULL,
    sku TEXT NOT NULL REFERENCES products,
    quantity INTEGER NOT NULL
);
"""


def connect() -> closing[sqlite3.Connection]:
    db = sqlite3.connect(os.environ["SHOP_DATABASE"])
    db.row_factory = sqlite3.Row
    return closing(db)


def create_tables() -> None:
    with connect() as db:
        db.executescript(SCHEMA)


def products() -> list[sqlite3.Row]:
    with connect() as db:
        return db.execute("SELECT * FROM products").fetchall()


def of(customer: str) -> list[sqlite3.Row]:
    with connect() as db:
        query = "SELECT * FROM orders JOIN products USING (sku) WHERE customer = ? ORDER BY id DESC"
        return db.execute(query, [customer]).fetchall()


def find(customer: str, operation: str | None) -> int | None:
    return next((order["id"] for order in of(customer) if operation and order["operation"] == operation), None)


def place(customer: str, operation: str | None, sku: Any, quantity: Any) -> int:
    """Returns the order's id. NoEffect is raised only before anything is written or paid."""
    if not isinstance(sku, str) or type(quantity) is not int or not 1 <= quantity <= 99:
        raise NoEffect("Choose a product, and a quantity from 1 to 99.")
    if placed := find(customer, operation):
        return placed
    with connect() as db, db:
        if not db.execute(
            "UPDATE products SET stock = stock - ? WHERE sku = ? AND stock >= ?", [quantity, sku, quantity]
        ).rowcount:
            raise NoEffect("We do not have that many in stock. Change your order and try again.")
        insert = "INSERT INTO orders (operation, customer, sku, quantity) VALUES (?, ?, ?, ?) RETURNING id"
        [(order_id,)] = db.execute(insert, [operation, customer, sku, quantity])
    # A payment takes a while, which is when people click again.
    time.sleep(PAYMENT_SECONDS)
    return int(order_id)
