"""Completes a key with 1 MB over a round trip of 150 ms, and prints the replies. It needs a network of its own.

The delay is on the packets, since a proxy would hide the service's TCP window from the sender.
"""

import fcntl
import os
import queue
import struct
import subprocess
import tempfile
import threading
import time

import launch
import requests

ONE_WAY_SECONDS = 0.075
NEAR, FAR, PORT = "192.0.2.1", "192.0.2.2", 8080
TUNSETIFF, TUN_WITHOUT_HEADERS = 0x400454CA, 0x1001


def reflect_after_a_delay():
    """What is sent to FAR comes back from there, so FAR is this machine at a distance."""
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH", b"far", TUN_WITHOUT_HEADERS))
    for line in ("link set lo up", f"address add {NEAR}/24 dev far", "link set far up"):
        subprocess.run(["ip", *line.split()], check=True)
    under_way = queue.Queue()

    def take():
        while packet := os.read(device, 2000):
            if packet[0] >> 4 == 4:
                under_way.put((time.monotonic() + ONE_WAY_SECONDS, packet))

    def give_back():
        while True:
            due, packet = under_way.get()
            time.sleep(max(0, due - time.monotonic()))
            # Swapping the two addresses leaves the checksums right.
            os.write(device, packet[:12] + packet[16:20] + packet[12:16] + packet[20:])

    for work in (take, give_back):
        threading.Thread(target=work, daemon=True).start()


def main():
    reflect_after_a_delay()
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "STORE__URL": f"sqlite:{folder}/test.db",
            "SERVER__LISTEN": f"0.0.0.0:{PORT}",
            "AUTH__ALLOW_ANONYMOUS": "true",
        }
        with launch.service([launch.TARGET / "debug/idemtoken"], PORT, settings), requests.Session() as session:
            session.trust_env = False
            key = {"scope": "pay", "subject": 42, "key": "k", "attempt": "from-far-away"}
            for verb, more in (("claim", {}), ("complete", {"result": "x" * 1_000_000}), ("claim", {})):
                reply = session.post(f"http://{FAR}:{PORT}/keys/{verb}", json=key | more, timeout=60)
                print(reply.status_code, len(reply.json().get("result", "")))


if __name__ == "__main__":
    main()
