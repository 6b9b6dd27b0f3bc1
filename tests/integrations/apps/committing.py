"""Applications that put an order into PostgreSQL. A request's Mishap header says what goes wrong."""

import asyncio
import os
import signal
import time

from idemtoken import AsyncIdemtoken, Idemtoken
from packages import code_in

DATABASE, SERVICE = os.environ["DATABASE"], os.environ["SERVICE"]
# The table refuses a negative amount, but only at the commit.
INSERT = "INSERT INTO orders (cents) VALUES ({}) RETURNING id"
urlpatterns = []


def reach(headers, moment):
    if headers.get("Mishap") == f"dies {moment}":
        os.kill(os.getpid(), signal.SIGKILL)
    if headers.get("Mishap") == f"raises {moment}":
        raise RuntimeError(moment)
    if headers.get("Mishap") == f"is slow {moment}":
        time.sleep(2.5)


def insert(headers):
    with open(os.environ["RUNS"], "a") as runs:
        print(headers.get("Idempotency-Key"), file=runs)
    return INSERT.format(-1 if headers.get("Mishap") == "fails to commit" else 5)


def with_fastapi():
    from fastapi import BackgroundTasks, Depends, FastAPI, Request, Response
    from fastapi.concurrency import run_in_threadpool
    from idemtoken.asgi import IdempotencyMiddleware, bind_of
    from sqlalchemy import create_engine, orm, text
    from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

    kind, app = os.environ["KIND"], FastAPI()
    make, driver = (create_async_engine, "asyncpg") if kind == "async" else (create_engine, "psycopg2")
    engine = make(DATABASE.replace("postgres://", f"postgresql+{driver}://"))
    options = {} if kind == "plain" else {"engine": engine, "lease_seconds": 2}
    app.add_middleware(IdempotencyMiddleware, client=AsyncIdemtoken(SERVICE), account=lambda _: "ann", **options)

    async def async_session(request: Request):
        async with AsyncSession(bind_of(request.scope, engine), join_transaction_mode="create_savepoint") as session:
            yield session
            reach(request.headers, "after its write")
            await session.commit()

    def sync_session(request: Request):
        with orm.Session(bind_of(request.scope, engine), join_transaction_mode="create_savepoint") as session:
            yield session
            reach(request.headers, "after its write")
            session.commit()

    async def call(method, *arguments):
        return await (method(*arguments) if kind == "async" else run_in_threadpool(method, *arguments))

    async def task(session, headers):
        """It notes that it has begun, and then waits for the test to add an amount."""
        await call(session.execute, text("INSERT INTO amounts VALUES (6)"))
        await call(session.commit)
        while not await call(session.scalar, text("SELECT count(*) FROM amounts WHERE cents = 7")):
            await asyncio.sleep(0.05)
        await call(session.execute, text("DELETE FROM amounts WHERE cents > 5"))
        await call(session.commit)
        reach(headers, "in its task")

    new_session = Depends(async_session if kind == "async" else sync_session)

    @app.post("/orders", status_code=201)
    async def create(request: Request, tasks: BackgroundTasks, session=new_session):
        if "Task" in request.headers:
            tasks.add_task(task, session, request.headers)
        if request.headers.get("Mishap") == "is busy":
            return Response(status_code=429)
        return await call(session.scalar, text(insert(request.headers)))

    async def outermost(scope, receive, send):
        async def dying_send(message):
            if scope["type"] == "http":
                reach(Request(scope).headers, "after its commit")
            await send(message)

        await app(scope, receive, dying_send)

    return outermost


def killer(get_response):
    def middleware(request):
        response = get_response(request)
        reach(request.headers, "after its commit")
        return response

    return middleware


def account_of_token(request):
    """The function in the docs."""
    recipe = {}
    exec(code_in("docs/middleware.md", "The account", "python"), recipe)
    return recipe["account_of"](request)


def with_django(kind=None):
    import django
    from django.conf import settings
    from django.core.asgi import get_asgi_application
    from django.core.wsgi import get_wsgi_application
    from psycopg.conninfo import conninfo_to_dict

    kind, place = kind or os.environ["KIND"], conninfo_to_dict(DATABASE)
    database = {"NAME": place["dbname"], "USER": place["user"], "HOST": place["host"], "PORT": place["port"]}
    sign_in = [
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ]
    by_user = [*sign_in, "django.contrib.auth.middleware.RemoteUserMiddleware"] if kind == "user" else []
    ours = [] if kind == "wrapped" else ["idemtoken.django.IdempotencyMiddleware"]
    settings.configure(
        ROOT_URLCONF=__name__,
        ALLOWED_HOSTS=["127.0.0.1"],
        SECRET_KEY="for a test",
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "rest_framework.authtoken"],
        DATABASES={
            "default": {"ENGINE": "django.db.backends.postgresql", "ATOMIC_REQUESTS": kind == "user", **database}
        },
        MIDDLEWARE=[f"{__name__}.killer", *by_user, *ours],
        AUTHENTICATION_BACKENDS=["django.contrib.auth.backends.RemoteUserBackend"],
        SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
        IDEMTOKEN={"url": SERVICE, "lease_seconds": 2, "database": "default"}
        | ({"lease_seconds": None, "database": None} if kind == "unshared" else {})
        | ({} if by_user else {"account": f"{__name__}.account_of_token"}),
    )
    django.setup()
    from django.db import connection, transaction
    from django.urls import path
    from rest_framework.decorators import api_view, authentication_classes
    from rest_framework.response import Response

    @api_view(["POST"])
    @authentication_classes([])
    def create(request):
        assert all(len(file.read()) == file.size for file in request.FILES.values())
        with connection.cursor() as cursor:
            cursor.execute(insert(request.headers))
            reach(request.headers, "after its write")
            return Response(cursor.fetchone()[0], 201)

    def durable(request):
        with transaction.atomic(durable=True):
            return create(request)

    urlpatterns.append(path("orders", durable if kind == "unshared" else create))
    urlpatterns.append(path("charges", transaction.non_atomic_requests(lambda request: durable(request))))
    if kind == "asgi":
        return get_asgi_application()
    app = get_wsgi_application()
    if kind == "wrapped":
        from django.core.handlers.wsgi import WSGIRequest
        from idemtoken.wsgi import IdempotencyMiddleware

        return IdempotencyMiddleware(app, Idemtoken(SERVICE), lambda environ: account_of_token(WSGIRequest(environ)))
    return lambda environ, start: app(environ | {"REMOTE_USER": "ann"}, start)


if __name__ == "__main__":
    with_django("token")
    from django.contrib.auth.models import User
    from django.core.management import call_command
    from rest_framework.authtoken.models import Token

    call_command("migrate", verbosity=0)
    Token.objects.create(key="secret", user=User.objects.create(username="ann"))
