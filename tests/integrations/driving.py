"""Each client has a driver, which takes name=value words and prints what happened."""

import os
import subprocess
import uuid

from callers import API_KEY
from packages import CLIENTS

LANGUAGES = [name for name in ("python", "async python", "node", "go", "java") if name.split()[-1] in CLIENTS]
RAN, REPLAYED, IN_PROGRESS = ["worked", "ran 1001"], ["replayed 1001"], ["refused already_granted with its time"]


class Caller:
    def __init__(self, command, proxy):
        self.command, self.proxy, self.key, self.log = command, proxy, uuid.uuid4().hex, ""

    def start(self, work="succeed", suffix="", **changes):
        job = {"url": self.proxy.url, "api_key": API_KEY, "kind": "key", "name": self.key + suffix, "work": work}
        job |= {
            "fingerprint": "plain",
            "quantity": 1,
            "wait": 50,
            # A 0 leaves either of these out.
            "lease": 600,
            "recover": 0,
            "renew": "yes",
            "transaction": "no",
            # The client's deadline, in seconds.
            "deadline": 10,
        }
        words = [f"{name}={value}" for name, value in (job | changes).items()]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen([*self.command, *words], text=True, env=os.environ | {"PYTHONUNBUFFERED": "1"}, **pipes)

    def finish(self, process):
        output, self.log = process.communicate("\n", timeout=120)
        print(self.log)
        assert process.returncode == 0
        return output.splitlines()

    def __call__(self, work="succeed", troubles=(), **changes):
        self.proxy.troubles = list(troubles)
        lines = self.finish(self.start(work, **changes))
        assert not self.proxy.troubles
        return lines

    def working(self, **changes):
        """Starts work that goes on until `finish`."""
        process = self.start("wait", **changes)
        assert process.stdout.readline() == "worked\n"
        self.handle = process.stdout.readline().strip()
        return process
