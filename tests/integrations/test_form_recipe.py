"""The form in docs/guide.md, as it is printed there."""

from types import SimpleNamespace

import idemtoken
import pytest
from packages import code_in


class Shop:
    def __init__(self, url):
        self.rows, self.mishap = {}, None
        recipe = vars(idemtoken) | {"idem": idemtoken.Idemtoken(url), "orders": self}
        recipe |= {"render": lambda notice, **hidden: SimpleNamespace(notice=notice, hidden=hidden)}
        recipe |= {"thank_you": lambda order: f"thank you for the {order['sku']}"}
        exec(code_in("docs/guide.md", "A form", "python"), recipe)
        self.new_form = lambda: recipe["new_form"](42)
        self.submit = lambda form, sku: recipe["submit"](42, sku=sku, **form.hidden)

    def place(self, _user_id, reference, sku):
        if self.mishap:
            raise self.mishap
        return self.rows.setdefault(reference, {"id": len(self.rows) + 1, "sku": sku})

    def find(self, _user_id, reference):
        return self.rows.get(reference)


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_changed_form_is_told_so_and_gets_a_new_form(lossy, is_lost):
    shop = Shop(lossy.url)
    form = shop.new_form()
    assert shop.submit(form, "mug") == "thank you for the mug"
    if is_lost:
        lossy.lose_everything()
    assert shop.submit(form, "mug") == "thank you for the mug"
    new_form = shop.submit(form, "teapot")
    assert "were not ordered" in new_form.notice
    assert shop.submit(new_form, "teapot") == "thank you for the teapot"
    assert len(shop.rows) == 2


def test_neither_a_failed_check_nor_a_dead_worker_blocks_the_form(service):
    shop = Shop(service)
    shop.mishap = idemtoken.NoEffect("Out of stock.")
    form = shop.submit(shop.new_form(), "teapot")
    shop.mishap = SystemExit
    with pytest.raises(SystemExit):
        shop.submit(form, "teapot")
    shop.mishap = None
    assert shop.submit(form, "mug") == "thank you for the mug"
