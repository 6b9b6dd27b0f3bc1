"""One shop in each framework, with the middleware's default options. It has a sign-in form and background tasks."""

import os
import uuid
from pathlib import Path

from idemtoken import AsyncIdemtoken, Idemtoken
from launch import wait_until

SERVICE, FOLDER = os.environ["SERVICE"], Path(os.environ["FOLDER"])
FORM = '<form method="post" action="/sign-in"><input name="name"><button>Sign in</button></form>'
urlpatterns = []


def welcome(name):
    """Returns the body, the status and the headers."""
    return f"Welcome, {name}", 200, {"Content-Type": "text/html", "Set-Cookie": f"user={name}"}


def order(headers):
    key = headers["Idempotency-Key"]
    with (FOLDER / key).open("a") as runs:
        print("run", file=runs)
    if "Slow" in headers:
        wait_until((FOLDER / f"{key}.go").exists)
    return uuid.uuid4().hex.ljust(600_000 if "Large" in headers else 0)


def task(key, fails):
    (FOLDER / f"{key}.began").touch()
    wait_until((FOLDER / f"{key}.go").exists)
    if fails:
        raise RuntimeError("the task failed")


def task_of(headers):
    key, kind = headers["Idempotency-Key"], headers.get("Task")
    return kind and (lambda: task(key, kind == "fails"))


def noting_the_end(app):
    async def outermost(scope, receive, send):
        try:
            await app(scope, receive, send)
        finally:
            headers = dict(scope.get("headers", []))
            if b"task" in headers:
                (FOLDER / f"{headers[b'idempotency-key'].decode()}.ended").touch()

    return outermost


def with_fastapi():
    from fastapi import BackgroundTasks, Depends, FastAPI, Form, Request, Response
    from fastapi.responses import HTMLResponse, StreamingResponse
    from idemtoken.asgi import IdempotencyMiddleware

    app = FastAPI()
    app.middleware("http")(lambda request, call_next: call_next(request))
    app.add_middleware(
        IdempotencyMiddleware, client=AsyncIdemtoken(SERVICE), account=lambda scope: Request(scope).cookies.get("user")
    )
    app.get("/")(lambda: HTMLResponse(FORM))

    @app.post("/sign-in")
    def sign_in(name: str = Form()):
        return Response(*welcome(name))

    def session(request: Request):
        yield
        if "Commit-Fails" in request.headers:
            raise RuntimeError("the commit failed")

    @app.post("/orders-in-a-session", dependencies=[Depends(session)])
    @app.api_route("/orders", methods=["POST", "PATCH"])
    def create(request: Request, tasks: BackgroundTasks):
        if task := task_of(request.headers):
            tasks.add_task(task)
        body = order(request.headers)
        return (
            StreamingResponse(iter([body[:9], body[9:]]), 201) if "Stream" in request.headers else Response(body, 201)
        )

    return noting_the_end(app)


def with_flask():
    from flask import Flask, Response, request
    from idemtoken.wsgi import IdempotencyMiddleware
    from werkzeug import Request

    # Another part of the program may import Django, and never set it up.
    import django.db  # noqa: F401  # isort: skip

    app = Flask(__name__)
    app.get("/", endpoint="form")(lambda: FORM)
    app.post("/sign-in", endpoint="sign-in")(lambda: welcome(request.form["name"]))

    @app.route("/orders", methods=["POST", "PATCH"])
    def create():
        body = order(request.headers)
        response = Response(iter([body[:9], body[9:]]) if "Stream" in request.headers else body, 201)
        if task := task_of(request.headers):
            response.call_on_close(task)
        return response

    return IdempotencyMiddleware(app, Idemtoken(SERVICE), lambda environ: Request(environ).cookies.get("user"))


def with_django(kind="asgi"):
    from django.conf import settings
    from django.core.asgi import get_asgi_application
    from django.core.handlers.wsgi import WSGIRequest
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse
    from django.urls import path
    from idemtoken.wsgi import IdempotencyMiddleware

    class ResponseWithTask(HttpResponse):
        def close(self):
            super().close()
            if self.task:
                self.task()

    def sign_in(request):
        body, status, headers = welcome(request.POST["name"])
        return HttpResponse(body, status=status, headers=headers)

    def create(request):
        response = ResponseWithTask(order(request.headers), status=201)
        response.task, response["Content-Length"] = task_of(request.headers), len(response.content)
        return response

    settings.configure(
        ROOT_URLCONF=__name__,
        ALLOWED_HOSTS=["*"],
        MIDDLEWARE=[] if kind == "wrapped" else ["idemtoken.django.IdempotencyMiddleware"],
        IDEMTOKEN={"url": SERVICE, "account": lambda request: request.COOKIES.get("user")},
    )
    urlpatterns.extend([path("", lambda _: HttpResponse(FORM)), path("sign-in", sign_in), path("orders", create)])
    app = get_asgi_application() if kind == "asgi" else get_wsgi_application()
    if kind == "wrapped":
        return IdempotencyMiddleware(app, Idemtoken(SERVICE), lambda environ: WSGIRequest(environ).COOKIES.get("user"))
    return app
