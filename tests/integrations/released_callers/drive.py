import sys

from once import Idemtoken, NoEffect, Refused, Unavailable

url, api_key, kind, *rest = sys.argv[1:]
idem = Idemtoken(url, api_key)


def work(_grant):
    if rest[1] == "fail":
        raise NoEffect
    print("worked")
    if rest[1] == "crash":
        raise RuntimeError
    return {"order": 1001}


try:
    if kind == "issue":
        print(idem.issue("pay", "42"))
    else:
        options = {"fingerprint": ["mug"], "wait_ms": 50, "lease_seconds": 600}
        outcome = idem.once({"scope": "pay", "subject": "42", kind: rest[0], **options}, work)
        print("replayed" if outcome.replayed else "ran", outcome.result["order"])
except NoEffect:
    print("no effect")
except Refused as refused:
    print("refused", refused.code)
except Unavailable:
    print("unavailable")
except RuntimeError:
    print("crashed")
