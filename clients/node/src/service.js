"use strict";

const { setTimeout: sleep } = require("node:timers/promises");
const { Refused, Unavailable } = require("./errors.js");
const { parseExactly } = require("./json.js");

const FIRST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 1000;

/** The HTTP calls. */
class Service {
  #headers = { "Content-Type": "application/json" };
  #fetch;
  background = new Set();

  // The global fetch is looked up for each call, since tracing may replace it later.
  constructor(url, { apiKey, timeoutMs = 5000, deadlineMs = 10_000, fetch = (...request) => globalThis.fetch(...request) }) {
    this.url = String(url).trim().replace(/\/+$/, "");
    this.timeoutMs = timeoutMs;
    this.deadlineMs = deadlineMs;
    this.#fetch = fetch;
    if (typeof fetch !== "function") throw new TypeError("fetch must be a function");
    if (![timeoutMs, deadlineMs].every((ms) => typeof ms === "number" && ms > 0)) throw new TypeError("a timeout or deadline must be a number above 0");
    const fault = faultIn(this.url);
    if (fault) throw new TypeError(`the URL of idemtoken ${fault}`);
    const key = (apiKey || "").trim();
    if (/[^ -~]/.test(key)) throw new TypeError("the API key must be one line of printable ASCII");
    if (key) this.#headers["Authorization"] = `Bearer ${key}`;
  }

  /** Waits up to `waitMs` for the task. The task's timers keep the process alive, so one that ends normally waits for it. */
  inBackground(task, waitMs) {
    this.background.add(task);
    return within(waitMs, task.finally(() => this.background.delete(task)));
  }

  async call(path, body, isExpected, { deadlineMs = this.deadlineMs, onFailure } = {}) {
    const waitMs = Number(body.wait_ms) || 0;
    const deadline = performance.now() + deadlineMs + waitMs;
    const leftMs = () => Math.max(deadline - performance.now(), 1);
    // A later failure must not hide what the service said.
    const messages = new Set();
    for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
      try {
        return await this.post(path, body, isExpected, Math.min(this.timeoutMs + waitMs, leftMs()));
      } catch (error) {
        if (error instanceof Refused) throw error;
        onFailure?.(error);
        messages.add(error.message);
        if (leftMs() <= FIRST_PAUSE_MS) throw new Unavailable(`${path}: ${[...messages].join("; then ")}`, { cause: error.cause });
      }
      // A pause is cut short to leave time for a last try, which must end with an answer, and not with the deadline.
      await sleep(Math.min(pauseMs, leftMs() - FIRST_PAUSE_MS));
      if (waitMs) body = { ...body, wait_ms: Math.min(waitMs, Math.floor(leftMs() / 2)) };
    }
  }

  /** One try. A success must be the expected one, since a proxy can answer 200 too. */
  async post(path, body, isExpected, timeoutMs) {
    const controller = new AbortController();
    // The caller's own fetch may ignore the signal and follow a redirect, so both are checked here.
    const { status, reply, redirected } = (await within(timeoutMs, this.#send(path, body, controller.signal))) ?? {};
    if (!reply) {
      controller.abort();
      throw new Unavailable("no reply before the timeout");
    }
    if (redirected || (status >= 300 && status < 400)) throw new Unavailable("a redirect; give the client the URL that it leads to");
    if ([200, 201].includes(status) && isExpected(reply)) return reply;
    if (status === 413) throw new Refused({ status, code: "too_large", detail: "The body is over the limit." });
    const isFinal = status >= 400 && status < 500 && ![408, 429].includes(status);
    if (isFinal && typeof reply.code === "string") throw new Refused({ ...reply, status });
    if (!reply.code) throw new Unavailable(`${status} with a reply that is not from idemtoken`);
    throw new Unavailable(`${status} ${reply.code}${reply.detail ? `: ${reply.detail}` : ""}`);
  }

  async #send(path, { resultJson, ...fields }, signal) {
    const json = JSON.stringify(fields);
    // A result is JSON already, and may be large.
    const body = resultJson ? `${json.slice(0, -1)},"result":${resultJson}}` : json;
    try {
      const request = { method: "POST", headers: { ...this.#headers }, body, redirect: "manual", signal };
      const response = await this.#fetch.call(undefined, this.url + path, request);
      const text = await response.text();
      return { status: response.status, redirected: response.redirected, reply: text.trimStart().startsWith("{") ? parseExactly(text) : {} };
    } catch (error) {
      throw new Unavailable(error.cause?.message || error.cause?.code || error.message, { cause: error });
    }
  }
}

/** The promise's value, or undefined if it takes longer. A timer overflows at 2^31. */
function within(ms, promise) {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(resolve, Math.min(ms, 2 ** 31 - 1));
    promise.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

function neverConnected({ cause }) {
  return ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"].includes(cause?.cause?.code);
}

/** It never quotes the URL, which may hold a password. */
function faultIn(url) {
  if (!/^https?:\/\//i.test(url)) return "must start with http:// or https://";
  if (url.includes("@")) return "cannot have a user or a password; pass the API key by itself";
  if (/[?#\s]/.test(url)) return "cannot have a query, a fragment or a space";
  try {
    const { hostname, port } = new URL(url);
    if (/^[\w.:[\]-]+$/.test(hostname) && port !== "0" && !url.includes(":///")) return undefined;
  } catch {
    // Its error would quote the URL.
  }
  return "has a bad host or port";
}

function hasState(reply) {
  return typeof reply.state === "string";
}

module.exports = { Service, hasState, neverConnected };
