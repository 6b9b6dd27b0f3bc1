"""One API in each framework, inside the middleware that real projects have. ORDER says where ours stands."""

import os
import uuid

from idemtoken import AsyncIdemtoken, Idemtoken, NoEffect

IS_OUTERMOST = os.environ["ORDER"] == "outermost"
ORIGINS = ["https://a.test", "https://b.test"]
OPTIONS = {
    "header": "X-Request-Key",
    "keep_statuses": lambda status: status != 402,
    "render_error": lambda problem: {"error": {"kind": problem["code"]}},
    "wait_seconds": 3,
}


def order(request_headers, query):
    """Returns the body, the status and the headers."""
    key, location = request_headers["X-Request-Key"], request_headers.get("Redirect-To")
    with open(os.environ["RUNS"], "a") as runs:
        print(key, file=runs)
    if "no_effect" in query:
        raise NoEffect
    headers = {"Retry-After": "1", "Authorization": "Bearer new-secret", "Content-Type": "application/json"}
    headers |= {"Location": location} if location else {}
    return f'{{"id": "{uuid.uuid4().hex}"}}'.ljust(619), int(query.get("status", 201)), headers


def with_fastapi():
    from fastapi import FastAPI, Request, Response
    from fastapi.middleware.cors import CORSMiddleware
    from fastapi.middleware.gzip import GZipMiddleware
    from idemtoken.asgi import IdempotencyMiddleware

    app, mounted = FastAPI(), FastAPI()

    def add_ours(to):
        client = AsyncIdemtoken(os.environ["SERVICE"])
        to.add_middleware(IdempotencyMiddleware, client=client, account=lambda scope: "ann", **OPTIONS)

    @mounted.post("/orders")
    @mounted.post("/заказы")
    def create(request: Request):
        return Response(*order(request.headers, request.query_params))

    if not IS_OUTERMOST:
        add_ours(mounted)
    mounted.middleware("http")(lambda request, call_next: call_next(request))
    mounted.add_middleware(GZipMiddleware)
    mounted.add_middleware(CORSMiddleware, allow_origins=ORIGINS, allow_methods=["POST"], allow_credentials=True)
    if IS_OUTERMOST:
        add_ours(mounted)
        add_ours(app)
    app.mount("/api", mounted)
    return app


def with_flask():
    from flask import Flask, request
    from flask_compress import Compress
    from flask_cors import CORS
    from idemtoken.wsgi import IdempotencyMiddleware
    from werkzeug.middleware.dispatcher import DispatcherMiddleware

    def ours(app):
        return IdempotencyMiddleware(app, Idemtoken(os.environ["SERVICE"]), lambda environ: "ann", **OPTIONS)

    mounted = Flask(__name__)
    CORS(mounted, origins=ORIGINS, supports_credentials=True)
    Compress(mounted)
    for path in ("/orders/", "/заказы/"):
        mounted.post(path, endpoint=path)(lambda: order(request.headers, request.args))
    mounted.wsgi_app = ours(mounted.wsgi_app)
    app = DispatcherMiddleware(Flask("outer"), {"/api": mounted})
    return ours(app) if IS_OUTERMOST else app


urlpatterns = []


def with_django(*middleware, **options):
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse
    from django.urls import path
    from django.views.decorators.http import require_POST

    @require_POST
    def create(request):
        body, status, headers = order(request.headers, request.GET)
        return HttpResponse(body, status=status, headers=headers)

    cors, ours = "corsheaders.middleware.CorsMiddleware", "idemtoken.django.IdempotencyMiddleware"
    usual = ["django.middleware.gzip.GZipMiddleware", "django.middleware.common.CommonMiddleware"]
    settings.configure(
        ROOT_URLCONF=__name__,
        ALLOWED_HOSTS=["*"],
        SECRET_KEY="for a test",
        CORS_ALLOWED_ORIGINS=ORIGINS,
        MIDDLEWARE=middleware or ([cors, ours, *usual] if IS_OUTERMOST else [cors, *usual, ours]),
        IDEMTOKEN=options or {"url": os.environ["SERVICE"], "account": lambda request: "ann", **OPTIONS},
    )
    urlpatterns.extend([path("api/orders/", create), path("api/заказы/", create)])
    return get_wsgi_application()


def around_django():
    from idemtoken.wsgi import IdempotencyMiddleware

    inside = ["corsheaders.middleware.CorsMiddleware", "django.middleware.gzip.GZipMiddleware"]
    app = with_django(*inside, "django.middleware.common.CommonMiddleware")
    return IdempotencyMiddleware(app, Idemtoken(os.environ["SERVICE"]), lambda environ: "ann", **OPTIONS)
