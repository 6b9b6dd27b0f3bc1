// Runs work once, through idemtoken. Copy this file into your backend; it needs Node 18 or later.
//
//   const idem = new Idemtoken("http://127.0.0.1:8080");
//   const { result } = await idem.once({ scope: "checkout", subject: userId, token, wait_ms: 5000 }, placeOrder);

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

/**
 * @typedef {{scope?: string, subject?: string, token?: string, key?: string,
 *            fingerprint?: unknown, wait_ms?: number, lease_seconds?: number}} Operation
 * @typedef {{attempt: string, fence: number, takeover: boolean}} Grant
 */

/** Throw this from work that failed and changed nothing: only then may another attempt run. */
export class NoEffect extends Error {}

/** The work must not run. `code` says why. */
export class Refused extends Error {
  /** @param {{code: string, detail: string, result?: unknown}} problem */
  constructor(problem) {
    super(problem.detail);
    this.code = problem.code;
    this.result = problem.result;
  }
}

/** The service gave no answer, and this call did not run the work. Answer 503. */
export class Unavailable extends Error {}

export class Idemtoken {
  #settings;

  /**
   * @param {string} url
   * @param {{apiKey?: string, timeoutMs?: number, tries?: number}} [options]
   */
  constructor(url, { apiKey, timeoutMs = 5000, tries = 5 } = {}) {
    this.#settings = { url, apiKey, timeoutMs, tries };
  }

  /** @type {(scope: string, subject: string) => Promise<string>} */
  async issue(scope, subject) {
    return (await this.#call("/tokens", { scope, subject })).token;
  }

  /**
   * Runs `work` and keeps its JSON result, or returns the first run's result.
   * @template T
   * @param {Operation} operation
   * @param {(grant: Grant) => T | Promise<T>} work
   * @returns {Promise<{result: T, replayed: boolean}>}
   */
  async once(operation, work) {
    const { scope, subject, token, key } = operation;
    const [family, verb] = "key" in operation ? ["/keys", "/claim"] : ["/tokens", "/consume"];
    // Made outside the retry loop: after a lost reply, the same attempt gets its grant back.
    const holder = { scope, subject, token, key, attempt: randomUUID() };
    let grant, result;
    try {
      grant = await this.#call(family + verb, { ...operation, ...holder });
    } catch (error) {
      if (error.code === "already_completed") return { result: error.result, replayed: true };
      // The grant may have been made, and nobody will use it.
      if (error instanceof Unavailable) await this.#call(`${family}/release`, holder, 1).catch(() => {});
      throw error;
    }

    try {
      result = await work(grant);
    } catch (error) {
      // Any other error keeps the grant, since the work may have had its effect.
      if (error instanceof NoEffect) await this.#report(`${family}/release`, holder);
      throw error;
    }
    await this.#report(`${family}/complete`, { ...holder, result });
    return { result, replayed: false };
  }

  /**
   * The work's own outcome stands, whether or not the service hears of it.
   * @type {(path: string, fields: object) => Promise<void>}
   */
  async #report(path, fields) {
    await this.#call(path, fields).catch((error) => {
      console.warn(`idemtoken ${path} failed; reconcile this operation: ${error.message}`);
    });
  }

  /** @type {(path: string, fields: Operation, tries?: number) => Promise<any>} */
  async #call(path, fields, tries = this.#settings.tries) {
    const { url, apiKey, timeoutMs } = this.#settings;
    const headers = { "Content-Type": "application/json", ...(apiKey && { Authorization: `Bearer ${apiKey}` }) };
    const body = JSON.stringify(fields);
    let failure;
    for (let number = 0; number < tries; number++) {
      await sleep(200 * (2 ** number - 1));
      let response, reply;
      try {
        const signal = AbortSignal.timeout(timeoutMs + (fields.wait_ms ?? 0));
        response = await fetch(url + path, { method: "POST", headers, body, signal });
        reply = await response.json();
      } catch (error) {
        failure = error.message;
        continue;
      }
      if (response.ok) return reply;
      if (response.status < 500 && response.status !== 408) throw new Refused(reply);
      failure = reply.code;
    }
    throw new Unavailable(`${path}: ${failure}`);
  }
}
