"""A shopper's tab in Chromium.

Playwright loses track of a page that comes from the back/forward cache, so this speaks Chromium's own protocol.
"""

import json

from launch import wait_until
from playwright.sync_api import Error

BACK = "history.back()"
CLICK = "[...document.querySelectorAll('button')].pop().click()"


class Tab:
    def __init__(self, page):
        self.page, self.chromium = page, page.context.new_cdp_session(page)

    def run(self, script):
        reply = self.chromium.send("Runtime.evaluate", {"expression": script, "userGesture": True})
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def leave(self, script):
        """Runs a script that leads to another page, and returns that page's text."""
        visit = self.run("window.visit = Math.random()")
        self.run(f"setTimeout(() => {{ {script} }})")
        return self.text_once(f"window.visit !== {visit}")

    def text_once(self, condition):
        def has_arrived():
            try:
                return self.run(f"{condition} && document.readyState === 'complete'")
            except Error:
                return False

        wait_until(has_arrived)
        return self.run("document.body.innerText")

    def open(self, url):
        return self.leave(f"location.href = {json.dumps(url)}")

    def field(self, name):
        return self.run(f"document.forms[document.forms.length - 1].{name}.value")

    def fill(self, **typed):
        for name, value in typed.items():
            self.run(f"document.forms[document.forms.length - 1].{name}.value = {json.dumps(value)}")

    def send(self, **typed):
        self.fill(**typed)
        return self.leave(CLICK)

    def double_click(self):
        return self.leave(f"{CLICK}; setTimeout(() => {CLICK}, 150)")

    def reload(self):
        return self.leave("location.reload()")

    def back(self):
        """Goes back to a form that was sent, and waits until the browser has asked for its page again."""
        self.run("window.visit = 1")
        self.run(f"setTimeout(() => {BACK})")
        # A page that comes from the browser's memory still has its variables.
        return self.text_once("!('visit' in window)")

    def address(self):
        return self.run("location.href")

    def has_a_form(self):
        return self.run("!!document.querySelector('[name=token], [name=card]')")

    def copy(self):
        """Opens this address in another tab."""
        other = Tab(self.page.context.new_page())
        other.open(self.address())
        return other

    def end_session(self):
        self.page.context.clear_cookies()
