// An operation as JSON. Values that differ never get the same form by losing a part.
"use strict";

const { isObject, traitsOf, withoutLoss } = require("./json.js");

function fieldsOf(operation) {
  // A form can come back without its token, and then needs a new one.
  if ("token" in operation && !("key" in operation)) operation = { ...operation, token: operation.token ?? "" };
  refuseMissing(operation);
  const replacer = function (name, value) {
    // The operation's own fields are known, so it may be an instance of any class.
    return (value === operation ? withoutLoss : requestValue).call(this, name, value);
  };
  const fields = JSON.parse(JSON.stringify(operation, replacer));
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
  if (value instanceof Set) return sortedByJson(value, (item) => item);
  if ([Map, URLSearchParams, FormData].some((kind) => value instanceof kind)) return sortedByJson(value, ([key]) => key);
  if (isObject(value) && traitsOf(Object.getPrototypeOf(value)).hasCode) {
    throw new TypeError(`a ${value.constructor?.name} may have #private fields, which JSON cannot see; give it a toJSON, or spread it if it has none`);
  }
  return withoutLoss.call(this, name, value);
}

/** The sort is stable, so the values of a repeated name keep their order. */
function sortedByJson(items, keyOf) {
  const keyed = Array.from(items, (item) => ({ item, key: JSON.stringify(keyOf(item), requestValue) }));
  return keyed.sort((a, b) => (a.key > b.key) - (a.key < b.key)).map(({ item }) => item);
}

module.exports = { fieldsOf, placeOf, refuseMissing };
