"use strict";

const { setTimeout: sleep } = require("node:timers/promises");
const { Refused, Unavailable } = require("./errors.js");
const { parseExactly } = require("./results.js");

/** The HTTP calls. */
class Service {
  #headers = { "Content-Type": "application/json" };
  reports = new Set();

  constructor(url, apiKey, timeoutMs, tries, deadlineMs) {
    this.url = String(url).trim().replace(/\/+$/, "");
    this.timeoutMs = timeoutMs;
    this.tries = tries;
    this.deadlineMs = deadlineMs;
    const fault = faultIn(this.url);
    if (fault) throw new TypeError(`the URL of idemtoken ${fault}`);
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
    let firstFailure;
    for (let number = 1; ; number++) {
      const leftMs = Math.max(Math.ceil(deadline - performance.now()), 1);
      const pauseMs = 200 * (2 ** number - 1);
      // A later try must end with an answer, and not with the deadline.
      if (waitMs && number > 1) body = { ...body, wait_ms: Math.min(waitMs, Math.floor(leftMs / 2)) };
      try {
        return await this.post(path, body, isExpected, Math.min(this.timeoutMs + waitMs, leftMs));
      } catch (error) {
        if (error instanceof Refused) throw error;
        firstFailure ??= error;
        if (number >= this.tries || performance.now() + pauseMs >= deadline) throw withFirstFailure(error, firstFailure);
      }
      await sleep(pauseMs);
    }
  }

  /** One try. A success must be the expected one, since a proxy can answer 200 too. */
  async post(path, body, isExpected, timeoutMs) {
    let status, reply;
    try {
      const request = { method: "POST", headers: this.#headers, body: JSON.stringify(body), redirect: "manual" };
      const response = await fetch(this.url + path, { ...request, signal: AbortSignal.timeout(timeoutMs) });
      const text = await response.text();
      status = response.status;
      reply = text.trimStart().startsWith("{") ? parseExactly(text) : {};
    } catch (error) {
      throw new Unavailable(`${path}: ${error.cause?.message || error.message}`, { cause: error });
    }
    if ([200, 201].includes(status) && isExpected(reply)) return reply;
    if (status === 413) throw new Refused({ status, code: "too_large", detail: "The body is over the limit." });
    const isFinal = status >= 400 && status < 500 && ![408, 429].includes(status);
    if (isFinal && typeof reply.code === "string") throw new Refused({ ...reply, status });
    if (status >= 300 && status < 400) throw new Unavailable(`${path}: ${status}, a redirect; give the client the URL that it leads to`);
    if (!reply.code) throw new Unavailable(`${path}: ${status} with a reply that is not from idemtoken`);
    throw new Unavailable(`${path}: ${status} ${reply.code}${reply.detail ? `: ${reply.detail}` : ""}`);
  }
}

/** The deadline can cut the last try short, and that must not hide what the service said. */
function withFirstFailure(last, first) {
  return last.message === first.message ? last : new Unavailable(`${last.message} (first try: ${first.message})`, { cause: last.cause });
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

module.exports = { Service, hasState };
