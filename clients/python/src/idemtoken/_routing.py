"""Tells a router's reply from a handler's. In doubt it is a handler's, which uses up the key."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, unquote_to_bytes, urljoin, urlsplit

from ._libraries import is_a
from ._messages import Headers, Request, host_name, value_of

RESPELLING_STATUSES = {301, 307, 308}


def is_from_a_router(request: Request, status: int, headers: Headers, reached_handler: bool | None) -> bool:
    """`reached_handler` is None where the framework does not say."""
    if status == 405:
        allowed = value_of(headers, "allow")
        return allowed is not None and request.method not in allowed.upper()
    if reached_handler is not None:
        return not reached_handler and (status == 404 or 300 <= status < 400)
    location = value_of(headers, "location")
    return status in RESPELLING_STATUSES and location is not None and respells(request, location)


def respells(request: Request, location: str) -> bool:
    """Whether the location is this address with a final slash or a `www.` added or dropped, or with https."""
    path, host = request.path.encode(request.path_encoding, "replace"), request.header("host") or ""
    try:
        target = urlsplit(urljoin(f"{request.scheme}://{host}{quote(path)}?{request.query}", location))
    except ValueError:
        return False
    target_path = unquote_to_bytes(target.path.encode("latin-1", "replace"))
    is_same_place = (
        target_path.rstrip(b"/") == path.rstrip(b"/")
        and host_name(target.netloc).removeprefix("www.") == host_name(host).removeprefix("www.")
        and parse_qsl(target.query, True, encoding="latin-1") == parse_qsl(request.query, True, encoding="latin-1")
    )
    # Behind a proxy that ends TLS, the caller has used https already.
    scheme = request.header("x-forwarded-proto") or request.scheme
    is_made_secure = (scheme, target.scheme) == ("http", "https")
    return is_same_place and (target_path != path or host_name(target.netloc) != host_name(host) or is_made_secure)


def reached_handler_in_starlette(scope: Mapping[str, Any]) -> bool | None:
    """Its routers write into the scope. The endpoint of a mounted application is that application."""
    reached = scope.get("endpoint") or scope.get("router")
    if reached is None:
        return None
    if not is_a(reached, "starlette.routing", "Router") and not is_a(reached, "starlette.applications", "Starlette"):
        return True
    # A middleware on the way may have copied the scope, or answered by itself.
    return None if any(route.matches(scope)[0].name != "NONE" for route in reached.routes) else False


def reached_handler_in_django(request: Any) -> bool:
    return request.resolver_match is not None


def django_request_of(reply: object) -> Any:
    """Django's WSGI reply closes its request, and so knows it."""
    owners = (getattr(close, "__self__", None) for close in getattr(reply, "_resource_closers", ()))
    return next((owner for owner in owners if hasattr(owner, "resolver_match")), None)
