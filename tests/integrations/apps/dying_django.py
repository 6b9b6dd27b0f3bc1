"""The Django example, with a worker that dies where a request's header says."""

import os
import signal

from django.db import transaction
from store.settings import *  # noqa: F403

MIDDLEWARE = [*MIDDLEWARE, f"{__name__}.Killer"]  # noqa: F405


def die():
    os.kill(os.getpid(), signal.SIGKILL)


class Killer:
    def __init__(self, get_response):
        self.get_response = get_response

    def __call__(self, request):
        connection = transaction.get_connection()
        if request.headers.get("Die") == "before the commit":
            connection.commit = die
        response = self.get_response(request)
        if request.headers.get("Die") == "after the commit":
            die()
        return response
