// An operation as JSON. Values that differ never get the same form by losing a part.
"use strict";

const { refuseInvalidDate, refuseLossy } = require("./objects.js");

function fieldsOf(operation) {
  // A form can come back without its token, and then needs a new one.
  if ("token" in operation && !("key" in operation)) operation = { ...operation, token: operation.token ?? "" };
  refuseMissing(operation);
  const fields = JSON.parse(JSON.stringify(operation, requestValue));
  for (const name of ["subject", "key"]) {
    if (String(fields[name]).includes("\ufffd")) throw new TypeError(`the ${name} may have lost letters: it has the mark for text that could not be decoded`);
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
  // A field that is not set is left out. In a list, JSON would write it as null.
  if (value === undefined && Array.isArray(this)) throw new TypeError("a list in the fingerprint has undefined; make it null");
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
