// A result as it is stored. A duplicate gets an equal value, its usual text, or no result at all.
"use strict";

const { isDeepStrictEqual } = require("node:util");
const { ResultNotKept } = require("./errors.js");
const { withoutLoss } = require("./json.js");

/** The service stores no result for null. So this tells "the work returned nothing" from "its result was not kept". */
const NOTHING = { idemtoken: "nothing" };

/** Throws if a duplicate would get the result back changed. */
function storedJson(result) {
  if (result === undefined || result === null) return JSON.stringify(NOTHING);
  const json = JSON.stringify(result, withoutLoss);
  if ([undefined, "null", JSON.stringify(NOTHING)].includes(json)) throw new TypeError("this value stands for no result");
  return json;
}

function replayOf(stored) {
  const outcome = { replayed: true, recorded: true, resultKept: stored !== undefined };
  if (outcome.resultKept) return { result: isDeepStrictEqual(stored, NOTHING) ? undefined : stored, ...outcome };
  // A caller that does not need the result can go on.
  return Object.defineProperty(outcome, "result", {
    get() {
      throw new ResultNotKept("the work is done, but its result was not kept; pass `find`, or look in your own table");
    },
  });
}

module.exports = { replayOf, storedJson };
