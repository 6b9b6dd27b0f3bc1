"""Hashes what a request asks for, so that a retry matches however it was encoded again."""

import contextlib
import functools
import hashlib
import json
import zlib
from decimal import Decimal
from email.message import Message
from operator import itemgetter
from typing import Any
from urllib.parse import parse_qsl

from ._messages import Request
from ._operations import exact_value


def parts_of(request: Request, most_bytes: int) -> dict[str, str]:
    """What each part of the request means, as text."""
    body = body_meaning(request.header("content-type") or "", as_sent_plainly(request, most_bytes))
    parts = request.hosts(), request.method, request.path, form_fields(request.query), body
    return dict(zip(("host", "method", "path", "query", "body"), map(ascii, parts), strict=True))


def fingerprint_of(parts: dict[str, str]) -> str:
    """Stored records hold this hash, so every later release must still match it."""
    return digest(f"({', '.join(parts.values())})".encode())


def fingerprint_without_host(request: Request) -> str:
    """The earlier format of the hash, which stored replies may have."""
    body = body_meaning(request.header("content-type") or "", request.body)
    return digest(ascii((request.method, request.path, form_fields(request.query), body)).encode())


def digests_of(parts: dict[str, str]) -> dict[str, str]:
    """They are stored with the reply, only to say which part of a later request differs."""
    return {name: digest(part.encode())[:8] for name, part in parts.items()}


def as_sent_plainly(request: Request, most_bytes: int) -> bytes:
    """Uncompressed, and JSON or text in UTF-8. What cannot be decoded is left for the handler to reject."""
    body, (media_type, charset, _) = request.body, content_type_of(request.header("content-type") or "")
    with contextlib.suppress(zlib.error, UnicodeError, LookupError):
        if (request.header("content-encoding") or "").strip().lower() in ("gzip", "x-gzip", "deflate"):
            body = uncompressed(body, most_bytes)
        if charset and (media_type.startswith("text/") or media_type.endswith("json")):
            body = body.decode(charset).encode()
    return body


def body_meaning(content_type: str, body: bytes) -> object:
    if not body:
        return None
    media_type, _, boundary = content_type_of(content_type)
    if media_type.endswith(("/json", "+json")):
        # A large body repeats its numbers, and each costs more than the rest of the parsing.
        number = functools.cache(lambda text: exact_value(Decimal(text)))
        # The handler gets to reject what is no JSON. Until then it is only bytes.
        with contextlib.suppress(ValueError, ArithmeticError, RecursionError):
            return "json", json.loads(body, parse_int=number, parse_float=number, object_pairs_hook=by_name)
    elif media_type == "application/x-www-form-urlencoded":
        return "form", form_fields(body.decode("latin-1"))
    elif media_type.startswith("multipart/") and boundary:
        return "multipart", multipart_fields(body, boundary)
    return media_type, digest(body)


@functools.lru_cache
def content_type_of(text: str) -> tuple[str, str | None, str | None]:
    header = Message()
    header["Content-Type"] = text
    return header.get_content_type(), header.get_content_charset(), header.get_boundary()


def uncompressed(body: bytes, most_bytes: int) -> bytes:
    # 32 more bits make zlib take a gzip header too. That one has a time, which differs with each try.
    stream = zlib.decompressobj(zlib.MAX_WBITS + 32)
    content = stream.decompress(body, most_bytes)
    return content if stream.eof and not stream.unused_data else body


def form_fields(text: str) -> tuple[tuple[Any, Any], ...]:
    # Latin-1 keeps every byte apart, whatever the sender's encoding was.
    return by_name(parse_qsl(text, keep_blank_values=True, encoding="latin-1"))


def multipart_fields(body: bytes, boundary: str) -> tuple[tuple[Any, Any], ...]:
    """Each part's headers and content. The boundary is left out, since clients make a new one for each try."""
    pieces = (b"\r\n" + body).split(b"\r\n--" + boundary.encode("latin-1"))
    split_pieces = (piece.partition(b"\r\n\r\n") for piece in pieces)
    return by_name([(headers.strip(), digest(content)) for headers, _, content in split_pieces])


def by_name(pairs: list[tuple[Any, Any]]) -> tuple[tuple[Any, Any], ...]:
    """The order of different names has no meaning. The order of one name's values has."""
    return tuple(sorted(pairs, key=itemgetter(0)))


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
