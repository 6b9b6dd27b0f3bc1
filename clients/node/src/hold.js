"use strict";

const { randomUUID } = require("node:crypto");
const { setTimeout: sleep } = require("node:timers/promises");
const { Refused, Unavailable } = require("./errors.js");
const { placeOf } = require("./operations.js");
const { storedForm } = require("./results.js");
const { hasState } = require("./service.js");

// How long the caller waits for a complete or a release to be recorded. After that it goes on in the background.
const CALLER_WAITS_MS = 2000;
const KEEP_TRYING_MS = 60_000;
// The service's default limit. It may hang up on a larger body before its 413 can be read.
const LARGE_RESULT_BYTES = 1 << 20;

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

  /** It goes into logs, so it has no subject, token or key. */
  toString() {
    return JSON.stringify({ scope: this.holder.scope, attempt: this.holder.attempt });
  }

  async claim(fields) {
    try {
      return await this.service.call(this.claimPath, { ...fields, ...this.holder }, this.granted);
    } catch (error) {
      if (error instanceof Unavailable) {
        // The grant may have been made, and nobody will use it.
        const release = this.service.post(`${this.family}/release`, this.holder, hasState, CALLER_WAITS_MS);
        await this.service.inBackground(release.catch(() => {}), this.service.deadlineMs / 10);
      }
      throw error;
    }
  }

  async run(look, work, step) {
    let workBegan = false;
    try {
      const found = await look();
      if (found) return { result: found.result, replayed: true };
      workBegan = true;
      return { ...(await work()), replayed: false };
    } catch (error) {
      this.stopRenewing();
      // Any other error of the work keeps the grant, since it may have had its effect.
      if (!workBegan || step.hadNoEffect(error)) await this.release();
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
      this.keptResult = storedForm(result);
    } catch {
      // The error may be the result's own, which could quote it, or throw again.
      this.dropResult("it does not come back from JSON unchanged");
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

module.exports = { Hold };
