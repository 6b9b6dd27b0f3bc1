"use strict";

const { randomUUID } = require("node:crypto");
const { Refused, Unavailable } = require("./errors.js");
const { placeOf } = require("./operations.js");
const { storedJson } = require("./results.js");
const { hasState, neverConnected } = require("./service.js");

// How long the caller waits for a complete or a release to be recorded. After that it goes on in the background.
const CALLER_WAITS_MS = 2000;
const KEEP_TRYING_MS = 60_000;
const WITHDRAWAL_MS = 2000;
// The service's default limit. It may hang up on a larger body before its 413 can be read.
const LARGE_RESULT_BYTES = 1 << 20;

/** One attempt at the work, from its claim until its grant is settled. */
class Attempt {
  resultJson;
  isLost = false;

  constructor(service, fields) {
    this.service = service;
    Object.assign(this, placeOf(fields));
    // The attempt is made outside the retry loop: after a lost reply, the same attempt gets its grant back.
    this.holder = { ...this.identity, attempt: randomUUID() };
    this.granted = (reply) => reply.state === "granted" && reply.attempt === this.holder.attempt;
    // It goes into logs, so it has no subject, token or key.
    this.label = JSON.stringify({ scope: this.holder.scope, attempt: this.holder.attempt });
  }

  /** Returns the grant, or a Refused. */
  async claim(fields) {
    const claim = { ...fields, ...this.holder };
    const failures = [];
    try {
      return await this.service.call(this.claimPath, claim, this.granted, { onFailure: (error) => failures.push(error) });
    } catch (error) {
      if (error instanceof Refused) return error;
      if (!failures.every(neverConnected)) await this.service.inBackground(this.withdraw(claim), this.service.deadlineMs / 10);
      throw error;
    }
  }

  /** A bare release could overtake the claim. Once this attempt is granted and released, the late claim is refused. */
  async withdraw({ wait_ms, ...claim }) {
    try {
      await this.service.call(this.claimPath, claim, this.granted, { deadlineMs: WITHDRAWAL_MS });
      await this.report("release", "released");
    } catch (error) {
      if (error instanceof Refused) return;
      await this.service.post(`${this.family}/release`, this.holder, hasState, WITHDRAWAL_MS).catch(() => {});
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

  async askIfCompleted() {
    const status = await this.service.post(`${this.family}/status`, this.identity, hasState, CALLER_WAITS_MS).catch(() => ({}));
    this.isLost = status.attempt !== undefined && status.attempt !== this.holder.attempt;
    const recorded = status.state === "completed";
    if (status.state && !recorded && !this.isLost) this.log("the work has not committed a call of idemtoken.complete");
    return { recorded, resultKept: !recorded || status.result !== undefined };
  }

  async complete(result) {
    try {
      this.resultJson = storedJson(result);
    } catch {
      // The error may be the result's own, which could quote it, or throw again.
      this.dropResult("it does not come back from JSON unchanged");
    }
    const recorded = await this.service.inBackground(this.report("complete", "completed"), CALLER_WAITS_MS);
    return { recorded: recorded === true, resultKept: this.resultJson !== undefined };
  }

  release() {
    return this.service.inBackground(this.report("release", "released"), CALLER_WAITS_MS);
  }

  /** Returns true if the service has recorded it. */
  async report(verb, state) {
    const body = { ...this.holder, resultJson: this.resultJson };
    let failures = 0;
    const onFailure = (error) => {
      if (failures++ === 0) this.log(`${verb} failed (${error.message}); trying again`);
      if (Buffer.byteLength(body.resultJson ?? "") > LARGE_RESULT_BYTES) this.dropResult("it is too large to send");
      body.resultJson = this.resultJson;
    };
    try {
      await this.service.call(`${this.family}/${verb}`, body, (reply) => reply.state === state, { deadlineMs: KEEP_TRYING_MS, onFailure });
      if (failures > 0) this.log(`${verb} is now recorded`);
      return true;
    } catch (error) {
      if (this.resultJson && ["too_large", "invalid_request"].includes(error.code)) {
        this.dropResult(error.message);
        return this.report(verb, state);
      }
      this.isLost = error.code === "not_holder";
      this.log(`${verb} failed (${error.code ?? error.message}); reconcile this operation`);
    }
  }

  dropResult(reason) {
    this.resultJson = undefined;
    this.log(`duplicates get no result (${reason})`);
  }

  log(message) {
    console.warn("idemtoken: %s: %s", message, this.label);
  }
}

module.exports = { Attempt };
