// Runs work once, through idemtoken. This file also works alone, copied into your backend; it needs Node 18 or later.
// once.d.mts has the types and says what each name means.
//
//   const idem = new Idemtoken("http://127.0.0.1:8080");
//   const { result } = await idem.once({ scope: "checkout", subject: userId, token, wait_ms: 5000 }, placeOrder);

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { types } from "node:util";

// How long the caller waits for a complete or a release to be recorded. After that it goes on in the background.
const CALLER_WAITS_MS = 2000;
const KEEP_TRYING_MS = 60_000;
// The service's default limit. It may hang up on a larger body before its 413 can be read.
const LARGE_RESULT_BYTES = 1 << 20;

export class NoEffect extends Error {}

export class Refused extends Error {
  constructor(problem) {
    super(problem.detail);
    this.code = problem.code;
    this.result = problem.result;
    this.granted_at = problem.granted_at;
    this.lease_expires_at = problem.lease_expires_at;
  }
}

export class Unavailable extends Error {}

export class GrantLost extends Error {
  constructor(message, result) {
    super(message);
    this.result = result;
  }
}

export class Idemtoken {
  #service;

  constructor(url, { apiKey = "", timeoutMs = 5000, tries = 5 } = {}) {
    this.#service = new Service(url, apiKey, timeoutMs, tries);
  }

  async issue(scope, subject) {
    const { token } = await this.#service.call("/tokens", requestJson({ scope, subject }), {});
    if (typeof token !== "string") throw new Unavailable("/tokens: the reply has no token, so it is not from idemtoken");
    return token;
  }

  async once(operation, work) {
    if (typeof work !== "function") throw new TypeError("the work must be a function that has not been called yet");
    refuseGenerator(work);
    const { renew = true, completes_in_transaction: completesItself, ...fields } = requestJson(operation);
    const hold = new Hold(this.#service, fields);
    let grant, result;
    try {
      grant = await hold.claim(fields);
    } catch (error) {
      if (error.code !== "already_completed") throw error;
      return { result: error.result, replayed: true, recorded: true, resultKept: error.result !== undefined };
    }
    if (completesItself && !grant.handle) {
      await hold.release();
      throw new TypeError("the grant has no handle: to complete in a transaction, idemtoken must use PostgreSQL");
    }

    if (renew && fields.lease_seconds) hold.startRenewing(fields.lease_seconds);
    try {
      result = await work(grant);
      refuseGenerator(result);
    } catch (error) {
      hold.stopRenewing();
      // Any other error keeps the grant, since the work may have had its effect.
      if (error instanceof NoEffect) await hold.release();
      throw error;
    }
    hold.stopRenewing();

    hold.keep(result);
    await (completesItself ? hold.askIfCompleted() : hold.complete());
    if (hold.isLost) throw new GrantLost(`the grant was lost while the work ran: ${hold}`, result);
    return { result, replayed: false, recorded: hold.isRecorded, resultKept: hold.keptResult !== undefined };
  }
}

/** One attempt's grant, from its claim until it is settled. */
class Hold {
  keptResult;
  isRecorded = false;
  isLost = false;

  constructor(service, { scope, subject, token, key }) {
    const isKey = key !== undefined && key !== null;
    this.service = service;
    this.family = isKey ? "/keys" : "/tokens";
    this.claimPath = isKey ? "/keys/claim" : "/tokens/consume";
    this.identity = isKey ? { scope, subject, key } : { scope, subject, token };
    // The attempt is made outside the retry loop: after a lost reply, the same attempt gets its grant back.
    this.holder = { ...this.identity, attempt: randomUUID() };
    this.granted = { state: "granted", attempt: this.holder.attempt };
  }

  toString() {
    return JSON.stringify(this.holder);
  }

  async claim(fields) {
    const given = Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== null));
    try {
      return await this.service.call(this.claimPath, { ...given, ...this.holder }, this.granted);
    } catch (error) {
      if (error instanceof Unavailable) {
        // The grant may have been made, and nobody will use it.
        await this.service.post(`${this.family}/release`, this.holder, {}, CALLER_WAITS_MS).catch(() => {});
      }
      throw error;
    }
  }

  startRenewing(leaseSeconds) {
    // Two renewals in a row can fail before the lease lapses. A refusal is final, and complete will meet it too.
    const intervalMs = Math.floor((leaseSeconds * 1000) / 3);
    const timeoutMs = Math.min(intervalMs, this.service.timeoutMs);
    const renew = () =>
      this.service.post(this.claimPath, this.holder, this.granted, timeoutMs).catch((error) => {
        if (error instanceof Refused) this.stopRenewing();
      });
    this.renewals = setInterval(renew, intervalMs).unref();
  }

  stopRenewing() {
    clearInterval(this.renewals);
  }

  keep(result) {
    try {
      this.keptResult = resultJson(result);
    } catch (error) {
      this.dropResult(error.message);
    }
  }

  dropResult(reason) {
    this.keptResult = undefined;
    this.log(`duplicates get no result (${reason})`);
  }

  log(message) {
    console.warn("idemtoken: %s: %s", message, this.toString());
  }

  async askIfCompleted() {
    const status = await this.service.post(`${this.family}/status`, this.identity, {}, CALLER_WAITS_MS).catch(() => ({}));
    this.isLost = status.attempt !== undefined && status.attempt !== this.holder.attempt;
    this.isRecorded = status.state === "completed";
    if (this.isRecorded) this.keptResult = status.result;
  }

  complete() {
    return this.report("complete", "completed");
  }

  release() {
    return this.report("release", "released");
  }

  /** Its timers keep the process alive, so one that ends normally waits for the report. */
  report(verb, state) {
    return Promise.race([this.keepReporting(verb, state), sleep(CALLER_WAITS_MS, undefined, { ref: false })]);
  }

  async keepReporting(verb, state) {
    const deadline = performance.now() + KEEP_TRYING_MS;
    let failures = 0;
    while (!this.isRecorded) {
      const result = this.keptResult;
      try {
        await this.service.post(`${this.family}/${verb}`, { ...this.holder, result }, { state }, this.service.timeoutMs);
        this.isRecorded = true;
      } catch (error) {
        if (result !== undefined && ["too_large", "invalid_request"].includes(error.code)) {
          this.dropResult(error.message);
        } else if (error instanceof Refused) {
          this.isLost = error.code === "not_holder";
          return this.log(`${verb} was refused (${error.code}); reconcile this operation`);
        } else if (performance.now() > deadline) {
          return this.log(`${verb} failed (${error.message}); reconcile this operation`);
        } else {
          if (Buffer.byteLength(JSON.stringify(result ?? null)) > LARGE_RESULT_BYTES) this.dropResult("it is too large to send");
          if (failures === 0) this.log(`${verb} failed (${error.message}); trying again`);
          failures += 1;
          await sleep(Math.min(200 * failures, 1000));
        }
      }
    }
    if (failures > 0) this.log(`${verb} is now recorded`);
  }
}

/** The HTTP calls. */
class Service {
  #headers = { "Content-Type": "application/json" };

  constructor(url, apiKey, timeoutMs, tries) {
    this.url = String(url).trim().replace(/\/+$/, "");
    this.timeoutMs = timeoutMs;
    this.tries = tries;
    if (!/^https?:\/\//i.test(this.url)) throw new TypeError("the URL of idemtoken must start with http:// or https://");
    const key = (apiKey || "").trim();
    if (/[^ -~]/.test(key)) throw new TypeError("the API key must be one line of printable ASCII");
    if (key) this.#headers["Authorization"] = `Bearer ${key}`;
  }

  async call(path, body, expected) {
    for (let number = 1; ; number++) {
      try {
        return await this.post(path, body, expected, this.timeoutMs + (Number(body.wait_ms) || 0));
      } catch (error) {
        if (error instanceof Refused || number >= this.tries) throw error;
      }
      await sleep(200 * (2 ** number - 1));
    }
  }

  /** One try. A success must have the `expected` fields, since a proxy can answer 200 too. */
  async post(path, body, expected, timeoutMs) {
    let status, reply;
    try {
      const request = { method: "POST", headers: this.#headers, body: JSON.stringify(body) };
      const response = await fetch(this.url + path, { ...request, signal: AbortSignal.timeout(timeoutMs) });
      const text = await response.text();
      status = response.status;
      reply = text.trimStart().startsWith("{") ? JSON.parse(text) : {};
    } catch (error) {
      throw new Unavailable(`${path}: ${error.cause?.message || error.message}`, { cause: error });
    }
    const isExpected = Object.entries(expected).every(([name, value]) => reply[name] === value);
    if ([200, 201].includes(status) && isExpected) return reply;
    if (status === 413) throw new Refused({ code: "too_large", detail: "The body is over the limit." });
    const isFinal = status >= 400 && status < 500 && ![408, 429].includes(status);
    if (isFinal && typeof reply.code === "string") throw new Refused(reply);
    throw new Unavailable(`${path}: ${status} ${reply.code ?? "with a reply that is not from idemtoken"}`);
  }
}

function refuseGenerator(work) {
  if (types.isGeneratorFunction(work) || types.isGeneratorObject(work)) {
    throw new TypeError("the work is a generator, which does nothing until it is read");
  }
}

/** The JSON form of an operation. Values that differ never get the same form by losing a part. */
function requestJson(fields) {
  for (const id of [fields.subject, fields.key]) {
    if (typeof id === "number" && !Number.isSafeInteger(id)) throw new TypeError(`${id} is not exact; use a string`);
  }
  return JSON.parse(JSON.stringify(fields, requestValue));
}

function requestValue(_name, value) {
  const textOf = (item) => JSON.stringify(item, requestValue);
  // The sort is stable, so the values of a repeated name keep their order.
  const sortedBy = (items, textOfItem) => [...items].sort((a, b) => compare(textOfItem(a), textOfItem(b)));
  if (typeof value === "bigint") return String(value);
  if (value instanceof Set) return sortedBy(value, textOf);
  if ([Map, URLSearchParams, FormData].some((kind) => value instanceof kind)) return sortedBy(value, ([name]) => textOf(name));
  return refuseLossy(value);
}

function compare(a, b) {
  if (a === b) return 0;
  return a < b ? -1 : 1;
}

/** A copy of the result as a duplicate will get it, or undefined if there is none. */
function resultJson(result) {
  return JSON.parse(JSON.stringify(result ?? null, (_name, value) => refuseLossy(value))) ?? undefined;
}

/** JSON.stringify would silently write these as null or {}, or leave them out. */
function refuseLossy(value) {
  if (typeof value === "number" && !Number.isFinite(value)) throw new TypeError(`JSON has no ${value}`);
  if (["function", "symbol", "bigint"].includes(typeof value)) throw new TypeError(`JSON has no ${typeof value}`);
  if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
  const kind = Object.prototype.toString.call(value).slice("[object ".length, -1);
  const className = value.constructor?.name ?? "Object";
  const hidesItsContent = kind !== "Object" || (className !== "Object" && Object.keys(value).length === 0);
  if (hidesItsContent) throw new TypeError(`JSON has no ${className}; turn it into a string or a plain object first`);
  return value;
}
