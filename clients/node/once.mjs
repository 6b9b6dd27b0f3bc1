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
// After these, the work may have been done, and only the caller's own table knows.
const DOUBTFUL_CODES = ["token_invalid", "key_forgotten"];

export class NoEffect extends Error {}

export class Refused extends Error {
  constructor(problem) {
    super(problem.detail);
    this.code = problem.code;
    this.reason = problem.reason;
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

  constructor(url, { apiKey = "", timeoutMs = 5000, tries = 5, deadlineMs = 10_000 } = {}) {
    this.#service = new Service(url, apiKey, timeoutMs, tries, deadlineMs);
  }

  async issue(scope, subject, { ttl_seconds, max_live } = {}) {
    const fields = requestJson({ scope, subject, ttl_seconds, max_live });
    return (await this.#service.call("/tokens", fields, (reply) => typeof reply.token === "string")).token;
  }

  async status(operation) {
    return this.#ask("status", operation, hasState);
  }

  async cancel(operation) {
    await this.#ask("cancel", operation, (reply) => reply.state === "cancelled");
  }

  async flush() {
    await Promise.all(this.#service.reports);
  }

  #ask(verb, { scope, subject, token, key, first_sent_at }, isExpected) {
    const fields = requestJson({ scope, subject, token, key, first_sent_at });
    const { family, identity } = placeOf(fields);
    return this.#service.call(`${family}/${verb}`, { ...identity, first_sent_at: fields.first_sent_at }, isExpected);
  }

  async once(operation, work, { find = () => undefined } = {}) {
    if (typeof work !== "function") throw new TypeError("the work must be a function that has not been called yet");
    if (typeof find !== "function") throw new TypeError("find must be a function that has not been called yet");
    refuseGenerator(work);
    const { renew = true, completes_in_transaction: completesItself, ...fields } = requestJson(operation);
    const hold = new Hold(this.#service, fields);
    const look = async (recorded) => {
      const result = (await find()) ?? undefined;
      return result === undefined ? undefined : { result, replayed: true, recorded, resultKept: false };
    };
    let grant;
    try {
      grant = await hold.claim(fields);
    } catch (error) {
      if (DOUBTFUL_CODES.includes(error.code)) return (await look(false)) ?? Promise.reject(error);
      if (error.code !== "already_completed") throw error;
      const replay = { result: error.result, replayed: true, recorded: true, resultKept: error.result !== undefined };
      return replay.resultKept ? replay : ((await look(true)) ?? replay);
    }
    if (completesItself && !grant.handle) {
      await hold.release();
      throw new TypeError("the grant has no handle: to complete in a transaction, idemtoken must use PostgreSQL");
    }

    if (renew && fields.lease_seconds) hold.startRenewing(fields.lease_seconds);
    const { result, replayed } = await hold.run(() => work(grant), find);
    hold.keep(result);
    await (completesItself && !replayed ? hold.askIfCompleted() : hold.complete());
    if (hold.isLost) {
      return (await look(false)) ?? Promise.reject(new GrantLost(`the grant was lost while the work ran: ${hold}`, result));
    }
    return { result, replayed, recorded: hold.isRecorded, resultKept: hold.keptResult !== undefined };
  }
}

function placeOf({ scope, subject, token, key }) {
  return key === undefined || key === null
    ? { family: "/tokens", claimPath: "/tokens/consume", identity: { scope, subject, token } }
    : { family: "/keys", claimPath: "/keys/claim", identity: { scope, subject, key } };
}

function hasState(reply) {
  return typeof reply.state === "string";
}

/** One attempt's grant, from its claim until it is settled. */
class Hold {
  keptResult;
  isRecorded = false;
  isLost = false;

  constructor(service, fields) {
    this.service = service;
    Object.assign(this, placeOf(fields));
    // The attempt is made outside the retry loop: after a lost reply, the same attempt gets its grant back.
    this.holder = { ...this.identity, attempt: randomUUID() };
    this.granted = (reply) => reply.state === "granted" && reply.attempt === this.holder.attempt;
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
        const release = this.service.post(`${this.family}/release`, this.holder, hasState, CALLER_WAITS_MS);
        await this.service.inBackground(release.catch(() => {}), this.service.deadlineMs / 10);
      }
      throw error;
    }
  }

  async run(work, find) {
    let workBegan = false;
    try {
      const found = (await find()) ?? undefined;
      if (found !== undefined) return { result: found, replayed: true };
      workBegan = true;
      const result = await work();
      refuseGenerator(result);
      return { result, replayed: false };
    } catch (error) {
      this.stopRenewing();
      // Any other error of the work keeps the grant, since it may have had its effect.
      if (!workBegan || error instanceof NoEffect) await this.release();
      throw error;
    } finally {
      this.stopRenewing();
    }
  }

  startRenewing(leaseSeconds) {
    // Two renewals in a row can fail before the lease lapses. A refusal is final, and complete will meet it too.
    const intervalMs = Math.floor((leaseSeconds * 1000) / 3);
    const timeoutMs = Math.min(intervalMs, this.service.timeoutMs);
    const renew = () =>
      this.service.post(this.claimPath, { ...this.holder, lease_seconds: leaseSeconds }, this.granted, timeoutMs).catch((error) => {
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
    const status = await this.service.post(`${this.family}/status`, this.identity, hasState, CALLER_WAITS_MS).catch(() => ({}));
    this.isLost = status.attempt !== undefined && status.attempt !== this.holder.attempt;
    this.isRecorded = status.state === "completed";
    if (this.isRecorded) this.keptResult = status.result;
    else if (status.state && !this.isLost) this.log("the work has not committed a call of idemtoken.complete");
  }

  complete() {
    return this.report("complete", "completed");
  }

  release() {
    return this.report("release", "released");
  }

  report(verb, state) {
    return this.service.inBackground(this.keepReporting(verb, state), CALLER_WAITS_MS);
  }

  async keepReporting(verb, state) {
    const deadline = performance.now() + KEEP_TRYING_MS;
    let failures = 0;
    while (!this.isRecorded) {
      const result = this.keptResult;
      try {
        await this.service.post(`${this.family}/${verb}`, { ...this.holder, result }, (reply) => reply.state === state, this.service.timeoutMs);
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
  reports = new Set();

  constructor(url, apiKey, timeoutMs, tries, deadlineMs) {
    this.url = String(url).trim().replace(/\/+$/, "");
    this.timeoutMs = timeoutMs;
    this.tries = tries;
    this.deadlineMs = deadlineMs;
    if (!/^https?:\/\//i.test(this.url)) throw new TypeError("the URL of idemtoken must start with http:// or https://");
    const key = (apiKey || "").trim();
    if (/[^ -~]/.test(key)) throw new TypeError("the API key must be one line of printable ASCII");
    if (key) this.#headers["Authorization"] = `Bearer ${key}`;
  }

  /** The report's timers keep the process alive, so one that ends normally waits for it. */
  inBackground(report, waitMs) {
    this.reports.add(report);
    return Promise.race([report.finally(() => this.reports.delete(report)), sleep(waitMs, undefined, { ref: false })]);
  }

  async call(path, body, isExpected) {
    const waitMs = Number(body.wait_ms) || 0;
    const deadline = performance.now() + this.deadlineMs + waitMs;
    for (let number = 1; ; number++) {
      const leftMs = Math.max(Math.ceil(deadline - performance.now()), 1);
      const pauseMs = 200 * (2 ** number - 1);
      // A later try must end with an answer, and not with the deadline.
      if (waitMs && number > 1) body = { ...body, wait_ms: Math.min(waitMs, Math.floor(leftMs / 2)) };
      try {
        return await this.post(path, body, isExpected, Math.min(this.timeoutMs + waitMs, leftMs));
      } catch (error) {
        if (error instanceof Refused || number >= this.tries || performance.now() + pauseMs >= deadline) throw error;
      }
      await sleep(pauseMs);
    }
  }

  /** One try. A success must be the expected one, since a proxy can answer 200 too. */
  async post(path, body, isExpected, timeoutMs) {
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
    if ([200, 201].includes(status) && isExpected(reply)) return reply;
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
  // JSON would make null of it, which turns the protection off.
  if (types.isDate(fields.first_sent_at) && Number.isNaN(fields.first_sent_at.getTime())) {
    throw new TypeError("first_sent_at is an invalid Date");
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
