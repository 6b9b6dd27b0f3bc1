"use strict";

const { Attempt } = require("./attempt.js");
const { GrantLost, Refused } = require("./errors.js");
const { foundIn } = require("./finding.js");
const { fieldsOf, placeOf, refuseMissing } = require("./operations.js");
const { replayOf } = require("./results.js");
const { Service, hasState } = require("./service.js");
const { hadNoEffect, refuseGenerator, rethrow, runWork } = require("./work.js");

const NEEDS_FIND = "Pass `find` to look for the order. `recover_after_seconds` needs a `find`, and is not sent without one.";
const FORGOTTEN = {
  status: 410,
  code: "key_forgotten",
  reason: "forgotten",
  detail: `The store may have forgotten this key, so the work may have been done. ${NEEDS_FIND}`,
};

class Idemtoken {
  #service;

  constructor(url, options = {}) {
    this.#service = new Service(url, options);
  }

  async issue(scope, subject, limits = {}) {
    const fields = fieldsOf({ ...limits, scope, subject });
    return (await this.#service.call("/tokens", fields, (reply) => typeof reply.token === "string")).token;
  }

  async status(operation) {
    return this.#ask("status", operation, hasState);
  }

  async cancel(operation) {
    await this.#ask("cancel", operation, (reply) => reply.state === "cancelled");
  }

  async flush() {
    await Promise.all(this.#service.background);
  }

  #ask(verb, operation, isExpected) {
    const { fingerprint, wait_ms, lease_seconds, recover_after_seconds, renew, completes_in_transaction, ...question } = operation;
    const fields = fieldsOf(question);
    return this.#service.call(`${placeOf(fields).family}/${verb}`, fields, isExpected);
  }

  async once(operation, work, options = {}) {
    if (typeof work !== "function") throw new TypeError("the work must be a function that has not been called yet");
    refuseGenerator(work);
    const find = findIn(options);
    const { renew = true, completes_in_transaction: completesItself, ...fields } = fieldsOf(operation);
    // Only a key can be recovered, and only `find` can tell whether its work was done.
    if (!find || fields.key === undefined) delete fields.recover_after_seconds;

    const attempt = new Attempt(this.#service, fields);
    const grant = await attempt.claim(fields);
    if (grant instanceof Refused) return answerRefusal(grant, find).catch(rethrow);

    if (renew && fields.lease_seconds) attempt.startRenewing(fields.lease_seconds);
    let found, result;
    let workBegan = false;
    try {
      if (grant.reason === "forgotten" && !find) throw new Refused(FORGOTTEN);
      if (completesItself && !grant.handle) throw new TypeError("the grant has no handle: to complete in a transaction, idemtoken must use PostgreSQL");
      found = foundIn(await find?.(), grant.takeover);
      workBegan = true;
      ({ result } = found ?? (await runWork(work, grant)));
    } catch (error) {
      attempt.stopRenewing();
      // Any other error of the work keeps the grant, since it may have had its effect.
      if (!workBegan || hadNoEffect(error)) await attempt.release();
      rethrow(error);
    }
    attempt.stopRenewing();

    const replayed = found !== undefined;
    const { recorded, resultKept } = await (completesItself && !replayed ? attempt.askIfCompleted() : attempt.complete(result));
    if (attempt.isLost && !replayed) throw new GrantLost(`the grant was lost while the work ran: ${attempt.label}`, result);
    return { result, replayed, recorded, resultKept };
  }
}

/** A `find` that is misspelled or misplaced must not be taken for none. */
function findIn(options) {
  const { find, ...others } = options;
  if (typeof options !== "object" || Object.keys(others).length > 0) throw new TypeError("the options of once are { find }");
  refuseMissing(options);
  if (find !== undefined && typeof find !== "function") throw new TypeError("find must be a function that has not been called yet");
  return find;
}

async function answerRefusal(refused, find) {
  const isDone = refused.code === "already_completed";
  const isForgotten = refused.code === "key_forgotten" || refused.reason === "forgotten";
  if (isForgotten && !find) throw new Refused({ ...refused, detail: `${refused.message} ${NEEDS_FIND}` });
  // After these, the work may have been done, and only the caller's own table knows.
  if (isForgotten || refused.code === "token_invalid" || (isDone && refused.result === undefined)) {
    const found = foundIn(await find?.(), true);
    if (found) return { result: found.result, replayed: true, recorded: isDone, resultKept: false };
  }
  if (isDone) return replayOf(refused.result);
  throw refused;
}

module.exports = { Idemtoken };
