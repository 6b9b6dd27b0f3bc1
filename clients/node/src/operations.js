// An operation as JSON. Values that differ never get the same form by losing a part.
"use strict";

const { refuseInvalidDate, refuseLossy } = require("./objects.js");

/** A long number as a float prints, or the mark for text that could not be decoded. */
const DAMAGED_TEXT = /^-?\d(\.\d+)?e\+\d+$|\ufffd/i;

function fieldsOf(operation) {
  refuseMissing(operation);
  const fields = JSON.parse(JSON.stringify(operation, requestValue));
  for (const name of ["subject", "key"]) {
    if (DAMAGED_TEXT.test(fields[name])) throw new TypeError(`the ${name} may have lost digits or letters; keep an id as its whole text`);
  }
  return fields;
}

/** A misspelled property gives undefined, and JSON would drop the field with the protection that it brings. */
function refuseMissing(named) {
  for (const [name, value] of Object.entries(named)) {
    if (value === undefined || value === null) throw new TypeError(`the ${name} is missing: it is ${value}`);
  }
}

function placeOf({ scope, subject, token, key }) {
  return key === undefined
    ? { family: "/tokens", claimPath: "/tokens/consume", identity: { scope, subject, token } }
    : { family: "/keys", claimPath: "/keys/claim", identity: { scope, subject, key } };
}

function requestValue(name, value) {
  const textOf = (item) => JSON.stringify(item, requestValue);
  // The sort is stable, so the values of a repeated name keep their order.
  const sortedBy = (items, textOfItem) => [...items].sort((a, b) => compare(textOfItem(a), textOfItem(b)));
  refuseInvalidDate(this[name]);
  if (value === undefined) throw new TypeError("a part of the fingerprint is undefined; check its name, or make it null");
  if (Number.isInteger(value) && !Number.isSafeInteger(value)) {
    throw new TypeError("a number above 2^53 may have lost digits; keep it as a string or a BigInt");
  }
  if (typeof value === "bigint") return String(value);
  if (value instanceof Set) return sortedBy(value, textOf);
  if ([Map, URLSearchParams, FormData].some((kind) => value instanceof kind)) return sortedBy(value, ([key]) => textOf(key));
  return refuseLossy(value);
}

function compare(a, b) {
  if (a === b) return 0;
  return a < b ? -1 : 1;
}

module.exports = { fieldsOf, placeOf, refuseMissing };
