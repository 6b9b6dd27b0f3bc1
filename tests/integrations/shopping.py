"""A shopper's tab in Chromium.

Playwright loses track of a page that comes from the back/forward cache, so this speaks Chromium's own protocol.
"""

import json

from launch import wait_until
from playwright.sync_api import Error

BACK = "history.back()"
CLICK = "[...document.querySelectorAll('button')].pop().click()"


class Tab:
    def __init__(self, page, keeps_pages):
        self.page, self.keeps_pages = page, keeps_pages
        self.chromium = page.context.new_cdp_session(page)
        self.why_not_kept = []
        self.chromium.on("Page.backForwardCacheNotUsed", self.why_not_kept.append)
        self.chromium.send("Page.enable")
        self.chromium.send("Network.enable")
        self.chromium.send("Network.setCacheDisabled", {"cacheDisabled": not keeps_pages})

    def run(self, script):
        reply = self.chromium.send("Runtime.evaluate", {"expression": script, "userGesture": True})
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def leave(self, script):
        """Runs a script that leads to another page, and returns that page's text."""
        visit = self.run("window.visit = Math.random()")
        self.run(f"setTimeout(() => {{ {script} }})")

        def has_arrived():
            try:
                return self.run(f"window.visit !== {visit} && document.readyState === 'complete'")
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
        text = self.leave(BACK)
        # Only a page that was kept has its variables.
        assert self.run("'visit' in window") == self.keeps_pages, str(self.why_not_kept)
        return text
