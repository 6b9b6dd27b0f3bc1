// A result as it is stored. A duplicate gets an equal value, its usual text, or no result at all.
"use strict";

const { randomUUID } = require("node:crypto");
const { isDeepStrictEqual } = require("node:util");
const { ResultNotKept } = require("./errors.js");
const { refuseInvalidDate, refuseLossy } = require("./objects.js");

/** The service stores no result for null. So this tells "the work returned nothing" from "its result was not kept". */
const NOTHING = { idemtoken: "nothing" };
/** A result may have no end, or hold one part so many times that reading it would outlast the lease. */
const MOST_CHARACTERS = 32_000_000;
const CHARACTERS_A_VALUE = 64;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** Throws if a duplicate would get the result back changed. */
function storedForm(result) {
  if (result === undefined || result === null) return NOTHING;
  let room = MOST_CHARACTERS;
  function withinRoom(name, value) {
    room -= CHARACTERS_A_VALUE + name.length + (typeof value === "string" ? value.length : 0);
    if (room < 0) throw new RangeError("it is too large");
    return resultValue.call(this, name, value);
  }
  const stored = JSON.parse(JSON.stringify(result, withinRoom));
  if (stored === null || isDeepStrictEqual(stored, NOTHING)) throw new TypeError("this value stands for no result");
  return stored;
}

function resultValue(name, value) {
  refuseInvalidDate(this[name]);
  if (value === undefined && Array.isArray(this)) throw new TypeError("JSON has no undefined");
  if (Number.isInteger(value) && !Number.isSafeInteger(value)) throw new TypeError("a number above 2^53 may have lost digits");
  return typeof value === "bigint" ? String(value) : refuseLossy(value);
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

/** Another language may have stored more digits than a number has. Such an integer is a BigInt, and a fraction its text. */
function parseExactly(json) {
  const mark = randomUUID();
  const marked = json.replace(STRING_OR_NUMBER, (token) => (token.startsWith('"') || isExact(token) ? token : `"${mark}${token}"`));
  return JSON.parse(marked, (_name, value) => {
    if (typeof value !== "string" || !value.startsWith(mark)) return value;
    const digits = value.slice(mark.length);
    return /^-?\d+$/.test(digits) ? BigInt(digits) : digits;
  });
}

function isExact(token) {
  const significant = (text) => text.replace(/e.*|\D/gi, "").replace(/^0+|0+$/g, "");
  if (/^-?\d+$/.test(token)) return Number.isSafeInteger(Number(token));
  return significant(token) === significant(String(Number(token)));
}

module.exports = { parseExactly, replayOf, storedForm };
