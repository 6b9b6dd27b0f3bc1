//! Every error: its status, its stable code, and what the caller should do next.

use axum::http::StatusCode;

#[derive(Clone, Copy, PartialEq)]
pub struct Code {
    pub status: StatusCode,
    pub name: &'static str,
    pub advice: &'static str,
}

const fn code(status: u16, name: &'static str, advice: &'static str) -> Code {
    let Ok(status) = StatusCode::from_u16(status) else {
        panic!("not an HTTP status")
    };
    Code {
        status,
        name,
        advice,
    }
}

pub const INVALID_REQUEST: Code = code(
    400,
    "invalid_request",
    "Correct the field that is named here, and send the call again.",
);
pub const FIRST_SENT_AT_REQUIRED: Code = code(
    400,
    "first_sent_at_required",
    "Send `first_sent_at`: a time no later than this key's first try, which must be the same with every try. \
     Or use a durable store; `idemtoken check` says what this one lacks. Or set store.allow_key_loss = true, and \
     accept that a key can be granted twice.",
);
pub const CALLER_LEFT: Code = code(
    400,
    "caller_left",
    "The connection's sending half was closed, so the call was dropped, and has changed nothing. \
     Send it again, and keep the connection open until the reply has come.",
);
pub const UNAUTHORIZED: Code = code(
    401,
    "unauthorized",
    "Send a valid API key as `Authorization: Bearer KEY`.",
);
pub const FORBIDDEN: Code = code(
    403,
    "forbidden",
    "This API key's role does not allow this route. An `issuer` may only call POST /tokens.",
);
pub const NOT_ADMIN: Code = Code {
    advice: "This route needs an API key with the role `admin`.",
    ..FORBIDDEN
};
pub const ADMIN_IS_CLOSED: Code = Code {
    advice: "The admin routes are closed. To open them, give the service an admin's API key: set \
             IDEMTOKEN__AUTH__CLIENTS__OPS__KEY and IDEMTOKEN__AUTH__CLIENTS__OPS__ROLE=admin, after which every caller \
             needs a key. Or set auth.anonymous_admin (IDEMTOKEN__AUTH__ANONYMOUS_ADMIN=true), which opens them to \
             whoever reaches the port.",
    ..FORBIDDEN
};
pub const NOT_FOUND: Code = code(
    404,
    "not_found",
    "There is no such route. Check the base URL; /docs lists the routes.",
);
pub const METHOD_NOT_ALLOWED: Code = code(
    405,
    "method_not_allowed",
    "Use a method from the Allow header.",
);
pub const REQUEST_TIMEOUT: Code = code(
    408,
    "request_timeout",
    "The request did not arrive in time, and nothing changed. Send it again.",
);
pub const ALREADY_GRANTED: Code = code(
    409,
    "already_granted",
    "Another request is doing this work, or has done it. Do not do it. Look for the order in your own table; \
     if there is none, try again later. `wait_ms` waits for the first result.",
);
pub const MAY_BE_GRANTED: Code = Code {
    advice: "The store may have lost records since `first_sent_at`, so another request may be doing this work. Do not do it now. \
             Claim again after `lease_expires_at`, and then look for the order first.",
    ..ALREADY_GRANTED
};
pub const ALREADY_COMPLETED: Code = code(
    409,
    "already_completed",
    "The work is done. Do not do it again; show `result`, or look for the order in your own table.",
);
pub const CANCELLED: Code = code(
    409,
    "cancelled",
    "This was cancelled. Do not do the work; start over with a new token or key.",
);
pub const NOT_HOLDER: Code = code(
    409,
    "not_holder",
    "This `attempt` does not hold this token or key. Stop, and ask for the status to learn what happened.",
);
pub const TOKEN_INVALID: Code = code(
    410,
    "token_invalid",
    "The token is unknown, expired, replaced, or for another scope or subject. Do not do the work. \
     Look for the order in your own table. If there is none, show the form again with a new token, and still store \
     its order under the form's first token.",
);
pub const TOKEN_VOID: Code = Code {
    advice: "The store has restarted, failed over or been restored since this token was issued, so it cannot tell whether \
             the token was used. Do not do the work. Look for the order in your own table. If there is none, show the form \
             again with a new token, and still store its order under the form's first token.",
    ..TOKEN_INVALID
};
pub const KEY_FORGOTTEN: Code = code(
    410,
    "key_forgotten",
    "The store may have lost records since `first_sent_at`, so the work may have been done. Do not do it now. \
     Look for the order in your own table. To go on without one, claim again with `recover_after_seconds`, the longest \
     that your work can take. That long after the loss, one claim gets a 200, and must look for the order first.",
);
pub const FIRST_SENT_AHEAD: Code = Code {
    advice: "A number must be Unix seconds or milliseconds. Otherwise check its offset, the clock that made it, and the store's clock.",
    ..INVALID_REQUEST
};
pub const TOO_LARGE: Code = code(
    413,
    "too_large",
    "The body is over the limit. Send less; to complete, send a smaller result.",
);
pub const UNSUPPORTED_MEDIA_TYPE: Code = code(
    415,
    "unsupported_media_type",
    "Send the body as JSON, with `Content-Type: application/json`.",
);
pub const COMPRESSED: Code = Code {
    advice: "The body has a Content-Encoding, and is not UTF-8. Send it as UTF-8, uncompressed.",
    ..UNSUPPORTED_MEDIA_TYPE
};
pub const FINGERPRINT_MISMATCH: Code = code(
    422,
    "fingerprint_mismatch",
    "This token or key was used for a different request. Do not do the work; a new request needs a new one.",
);
pub const INTERNAL: Code = code(
    500,
    "internal",
    "The service failed, and the outcome is unknown. Repeat the call with the same attempt.",
);
pub const STORE_UNAVAILABLE: Code = code(
    503,
    "store_unavailable",
    "The store gave no sure answer, so the outcome is unknown. Do not do the work yet; repeat the call with the same attempt.",
);
pub const STORE_FULL: Code = Code {
    advice: "The store is full, and takes no new tokens or records. Repeat the call later with the same attempt, and do no \
             work without a 200. A complete may fit with a smaller result.",
    ..STORE_UNAVAILABLE
};
pub const HISTORY_HIDDEN: Code = Code {
    advice: "Redis hides INFO replication from scripts, so it could lose this key unnoticed. Do not do the work. \
             Allow +info, or set store.assume_durable or store.allow_key_loss.",
    ..STORE_UNAVAILABLE
};
pub const RECORD_HELD: Code = Code {
    advice: "A transaction that called idemtoken.complete is still open, so the outcome is unknown. Repeat the call when it has ended.",
    ..STORE_UNAVAILABLE
};
pub const KEYS_PAUSED: Code = code(
    503,
    "keys_paused",
    "The store may have lost records, and cannot tell a new key without `first_sent_at` from a lost one. Nothing has changed. \
     Do not do the work yet; keep the order, and repeat the call later. An operator ends the pause with `idemtoken resume`.",
);
pub const OVERLOADED: Code = code(
    503,
    "overloaded",
    "This instance cannot take the call now, and the outcome is unknown. Repeat it shortly with the same attempt.",
);
