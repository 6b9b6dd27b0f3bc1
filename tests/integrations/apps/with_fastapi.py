import os

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from idemtoken import AsyncIdemtoken
from idemtoken.asgi import IdempotencyMiddleware

from .handler import handle, is_required

app = FastAPI()
app.add_middleware(
    IdempotencyMiddleware,
    client=AsyncIdemtoken(os.environ["SERVICE"], deadline_seconds=2),
    account=lambda scope: Request(scope).headers.get("Authorization"),
    required=lambda scope: is_required(scope["path"]),
    wait_seconds=3,
)


@app.api_route("/{path:path}", methods=["GET", "POST", "PATCH"])
async def anything(request: Request):
    query, body = request.query_params, await request.body()
    status, headers, chunks = await run_in_threadpool(handle, query, request.headers.get("Idempotency-Key"))
    headers["Body-Bytes"] = str(len(body))
    if "stream" in query:
        return StreamingResponse(iter(chunks), status, headers)
    return Response(b"".join(chunks), status, headers)
