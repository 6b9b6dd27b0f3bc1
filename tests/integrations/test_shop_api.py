from concurrent.futures import ThreadPoolExecutor

import requests


def order(shop, key, quantity=1):
    headers = {"Idempotency-Key": key} if key else {}
    return requests.post(f"{shop}/api/orders", json={"sku": "notebook", "quantity": quantity}, headers=headers)


def test_without_a_key_it_is_400(shop):
    assert order(shop, None).status_code == 400


def test_a_copy_in_flight_and_a_later_one_get_the_first_reply(shop):
    with ThreadPoolExecutor() as pool:
        first, copy = pool.map(order, [shop] * 2, ["k1"] * 2)
    assert (first.status_code, copy.status_code, copy.content) == (201, 201, first.content)
    later = order(shop, '"k1"')
    assert (later.status_code, later.content) == (201, first.content)


def test_another_payload_is_422(shop):
    assert [order(shop, "k2", quantity).status_code for quantity in (1, 2)] == [201, 422]


def test_a_rejected_order_leaves_its_key_usable(shop):
    assert [order(shop, "k3", quantity).status_code for quantity in ("two", 2)] == [400, 201]
