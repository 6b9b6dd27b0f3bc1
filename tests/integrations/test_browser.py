"""The shop and /docs in headless Chromium. Screenshots go to target/screenshots."""

from playwright.sync_api import expect


def order(page):
    page.get_by_role("button", name="Place order").click()


def double_click(page):
    box = page.get_by_role("button", name="Place order").bounding_box()
    sent = []
    page.on("request", lambda request: request.method == "POST" and sent.append(request))
    page.mouse.move(box["x"] + 10, box["y"] + 10)
    page.mouse.dblclick(box["x"] + 10, box["y"] + 10, delay=120)
    expect(page.get_by_role("status")).to_contain_text("is confirmed")
    assert len(sent) == 2, "the browser must really send the form twice"


def has_orders(page, count):
    expect(page.get_by_role("status")).to_contain_text("is confirmed")
    expect(page.locator(".order")).to_have_count(count)


def test_a_double_click_gives_one_order_and_its_confirmation(page, shop):
    page.goto(shop)
    double_click(page)
    has_orders(page, 1)


def test_with_the_protection_off_a_double_click_gives_two(page, shop):
    page.goto(shop)
    page.get_by_role("switch").click()
    expect(page.get_by_role("switch")).to_contain_text("off")
    double_click(page)
    has_orders(page, 2)


def test_a_used_form_shows_its_order_and_a_second_tab_with_other_choices_is_told_so(tab, shop):
    tab.open(shop)
    address, same, changed = tab.address(), tab.copy(), tab.copy()
    for go in (tab.send, tab.reload, tab.back, lambda: tab.open(address)):
        assert "is confirmed" in go() and not tab.has_a_form()
    assert "is confirmed" in same.send()
    assert "your changes were not ordered" in changed.send(quantity="3")
    assert "confirmed: 3 × " in changed.send() and "confirmed: 3 × " in changed.back()
    assert changed.run("document.querySelectorAll('.order').length") == 2


def test_two_tabs_give_two_orders(page, shop):
    page.goto(shop)
    other = page.context.new_page()
    other.goto(shop)
    for count, tab in enumerate([other, page], 1):
        order(tab)
        has_orders(tab, count)


def test_out_of_stock_and_then_a_corrected_form_succeeds(page, shop):
    page.goto(shop)
    token = page.locator("[name=token]").input_value()
    page.get_by_label("Iron teapot").check()
    page.get_by_label("Quantity").fill("3")
    order(page)
    expect(page.get_by_role("alert")).to_contain_text("in stock")
    expect(page.locator("[name=token]")).to_have_value(token)
    page.get_by_label("Quantity").fill("2")
    order(page)
    has_orders(page, 1)
    expect(page.get_by_role("status")).to_contain_text("2 × Iron teapot")


def test_an_unknown_token_gets_a_fresh_form(page, shop):
    page.goto(shop)
    page.locator("[name=token]").evaluate("field => field.value = ''")
    order(page)
    expect(page.get_by_role("alert")).to_contain_text("send this form again")
    order(page)
    has_orders(page, 1)


def test_the_docs_page_works_offline(page, service):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(f"{service}/docs")
    page.get_by_text("Issue a token").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("expires_at")
    assert all(url.startswith((service, "data:")) for url in asked), asked
    page.evaluate("scrollTo(0, 0)")
