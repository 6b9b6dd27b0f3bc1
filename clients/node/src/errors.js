"use strict";

class IdemtokenError extends Error {}
class NoEffect extends IdemtokenError {}
class Unavailable extends IdemtokenError {}
class ResultNotKept extends IdemtokenError {}

class Refused extends IdemtokenError {
  constructor({ detail, status, code, reason, result, granted_at, lease_expires_at }) {
    super(detail);
    Object.assign(this, { status, code, reason, result, granted_at, lease_expires_at });
  }
}

class GrantLost extends IdemtokenError {
  constructor(message, result) {
    super(message);
    this.result = result;
  }
}

module.exports = { GrantLost, IdemtokenError, NoEffect, Refused, ResultNotKept, Unavailable };

// A minifier renames classes, but not these keys.
for (const [name, { prototype }] of Object.entries(module.exports)) prototype.name = name;
