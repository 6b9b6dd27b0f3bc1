import os

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import re_path
from idemtoken import Idemtoken
from idemtoken.wsgi import IdempotencyMiddleware

from .handler import handle, is_required


def anything(request):
    status, headers, chunks = handle(request.GET, request.headers.get("Idempotency-Key"))
    headers["Body-Bytes"] = str(len(request.body))
    if "stream" in request.GET:
        return StreamingHttpResponse(iter(chunks), status=status, headers=headers)
    return HttpResponse(b"".join(chunks), status=status, headers=headers)


urlpatterns = [re_path("", anything)]
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"], SECRET_KEY="for a test")
app = IdempotencyMiddleware(
    get_wsgi_application(),
    client=Idemtoken(os.environ["SERVICE"], deadline_seconds=2),
    account=lambda environ: environ.get("HTTP_AUTHORIZATION"),
    required=lambda environ: is_required(environ["PATH_INFO"]),
    wait_seconds=3,
)
