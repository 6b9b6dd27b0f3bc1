"use strict";

const { GrantLost, Refused } = require("./errors.js");
const { foundIn } = require("./finding.js");
const { Hold } = require("./hold.js");
const { fieldsOf, placeOf, refuseMissing } = require("./operations.js");
const { replayOf } = require("./results.js");
const { Service, hasState } = require("./service.js");
const { Step, refuseGenerator, runWork } = require("./work.js");

const NEEDS_FIND = "Pass `find` to look for the order. `recover_after_seconds` needs a `find`, and is not sent without one.";
const FORGOTTEN = {
  status: 410,
  code: "key_forgotten",
  reason: "forgotten",
  detail: `The store may have forgotten this key, so the work may have been done. ${NEEDS_FIND}`,
};

class Idemtoken {
  #service;

  constructor(url, { apiKey = "", timeoutMs = 5000, tries = 5, deadlineMs = 10_000 } = {}) {
    this.#service = new Service(url, apiKey, timeoutMs, tries, deadlineMs);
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
    await Promise.all(this.#service.reports);
  }

  #ask(verb, operation, isExpected) {
    const { fingerprint, wait_ms, lease_seconds, recover_after_seconds, renew, completes_in_transaction, ...question } = operation;
    const fields = fieldsOf(question);
    return this.#service.call(`${placeOf(fields).family}/${verb}`, fields, isExpected);
  }

  async once(operation, work, options = {}) {
    const step = new Step();
    try {
      return await this.#once(operation, work, options, step);
    } catch (error) {
      step.endWith(error);
      throw error;
    }
  }

  async #once(operation, work, options, step) {
    if (typeof work !== "function") throw new TypeError("the work must be a function that has not been called yet");
    refuseGenerator(work);
    const find = findIn(options);
    const { renew = true, completes_in_transaction: completesItself, ...fields } = fieldsOf(operation);
    // Only a key can be recovered, and only `find` can tell whether its work was done.
    if (!find || fields.key === undefined) delete fields.recover_after_seconds;
    const look = async () => find && foundIn(await find());

    const hold = new Hold(this.#service, fields);
    let grant;
    try {
      grant = await hold.claim(fields);
    } catch (error) {
      if (!(error instanceof Refused)) throw error;
      if (isForgotten(error) && !find) throw new Refused({ ...error, detail: `${error.message} ${NEEDS_FIND}` });
      return answerRefusal(error, look);
    }
    if (grant.reason === "forgotten" && !find) {
      await hold.release();
      throw new Refused(FORGOTTEN);
    }
    if (completesItself && !grant.handle) {
      await hold.release();
      throw new TypeError("the grant has no handle: to complete in a transaction, idemtoken must use PostgreSQL");
    }

    if (renew && fields.lease_seconds) hold.startRenewing(fields.lease_seconds);
    const { result, replayed } = await hold.run(look, () => runWork(work, grant), step);
    hold.keep(result);
    await (completesItself && !replayed ? hold.askIfCompleted() : hold.complete());
    if (hold.isLost && !replayed) throw new GrantLost(`the grant was lost while the work ran: ${hold}`, result);
    return { result, replayed, recorded: hold.isRecorded, resultKept: hold.keptResult !== undefined };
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

function isForgotten(refused) {
  return refused.code === "key_forgotten" || refused.reason === "forgotten";
}

async function answerRefusal(refused, look) {
  const isDone = refused.code === "already_completed";
  // After these, the work may have been done, and only the caller's own table knows.
  const isInDoubt = refused.code === "token_invalid" || isForgotten(refused);
  if (isInDoubt || (isDone && refused.result === undefined)) {
    const found = await look();
    if (found) return { result: found.result, replayed: true, recorded: isDone, resultKept: false };
  }
  if (isDone) return replayOf(refused.result);
  throw refused;
}

module.exports = { Idemtoken };
