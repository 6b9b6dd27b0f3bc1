"""Hashes what a request asks for, so that a retry matches however it was encoded again."""

import contextlib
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


def fingerprint(request: Request, body: bytes, most_bytes: int) -> str:
    """Stored records hold this hash, so every later release must still match it."""
    meaning = body_meaning(request.header("content-type") or "", as_sent_plainly(request, body, most_bytes))
    return hash_of(request.hosts(), request.method, request.path, form_fields(request.query), meaning)


def fingerprint_without_host(request: Request, body: bytes) -> str:
    """The earlier format of the hash."""
    meaning = body_meaning(request.header("content-type") or "", body)
    return hash_of(request.method, request.path, form_fields(request.query), meaning)


def hash_of(*parts_of_request: object) -> str:
    return digest(ascii(parts_of_request).encode())


def as_sent_plainly(request: Request, body: bytes, most_bytes: int) -> bytes:
    """Uncompressed, and JSON or text in UTF-8. What cannot be decoded is left for the handler to reject."""
    header = Message()
    header["Content-Type"] = request.header("content-type") or ""
    with contextlib.suppress(zlib.error, UnicodeError, LookupError):
        if (request.header("content-encoding") or "").strip().lower() in ("gzip", "x-gzip", "deflate"):
            body = uncompressed(body, most_bytes)
        is_text = header.get_content_maintype() == "text" or header.get_content_type().endswith("json")
        if is_text and (charset := header.get_content_charset()):
            body = body.decode(charset).encode()
    return body


def uncompressed(body: bytes, most_bytes: int) -> bytes:
    # 32 more bits make zlib take a gzip header too. That one has a time, which differs with each try.
    stream = zlib.decompressobj(zlib.MAX_WBITS + 32)
    content = stream.decompress(body, most_bytes)
    return content if stream.eof and not stream.unused_data else body


def body_meaning(content_type: str, body: bytes) -> object:
    if not body:
        return None
    header = Message()
    header["Content-Type"] = content_type
    media_type, boundary = header.get_content_type(), header.get_boundary()
    if media_type.endswith(("/json", "+json")):
        try:
            return "json", json.loads(body, parse_int=number, parse_float=number, object_pairs_hook=by_name)
        except (ValueError, ArithmeticError, RecursionError):
            # The handler gets to reject it. Until then it is only bytes.
            return media_type, digest(body)
    if media_type == "application/x-www-form-urlencoded":
        return "form", form_fields(body.decode("latin-1"))
    if media_type.startswith("multipart/") and boundary:
        return "multipart", parts(body, boundary)
    return media_type, digest(body)


def number(text: str) -> Decimal:
    return exact_value(Decimal(text))


def form_fields(text: str) -> tuple[tuple[Any, Any], ...]:
    # Latin-1 keeps every byte apart, whatever the sender's encoding was.
    return by_name(parse_qsl(text, keep_blank_values=True, encoding="latin-1"))


def parts(body: bytes, boundary: str) -> tuple[tuple[Any, Any], ...]:
    """Each part's headers and content. The boundary is left out, since clients make a new one for each try."""
    pieces = (b"\r\n" + body).split(b"\r\n--" + boundary.encode("latin-1"))
    split_pieces = (piece.partition(b"\r\n\r\n") for piece in pieces)
    return by_name([(headers.strip(), digest(content)) for headers, _, content in split_pieces])


def by_name(pairs: list[tuple[Any, Any]]) -> tuple[tuple[Any, Any], ...]:
    """The order of different names has no meaning. The order of one name's values has."""
    return tuple(sorted(pairs, key=itemgetter(0)))


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
