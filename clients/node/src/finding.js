// What the caller's `find` means by the value that it returns.
"use strict";

/** A driver can give a count or a flag as text. */
const NO_ID = /^\s*(-[\d.]+|[0.]*|f|false|null|undefined)\s*$/i;

class Found {
  constructor(result) {
    this.result = result;
  }
}

/** A Found, or undefined. Where the work cannot have run, a value with no id shows a `find` that always says yes. */
function foundIn(value, mayHaveRun) {
  if (value instanceof Found) return value;
  if (value === undefined || value === null || value === false || isEmpty(value)) return undefined;
  // A getter of its class does not count: a reference to a missing document has one too.
  if (mayHaveRun || value === true || isId(value) || (Object.hasOwn(value, "id") && isId(value.id))) return new Found(value);
  throw new TypeError(
    "find returned a value that shows no order. Return the order's id or its row, or null if there is none. " +
      "To say that any other value is an order, return new Found(value)",
  );
}

function isId(value) {
  if (typeof value === "string") return !NO_ID.test(value);
  return (typeof value === "bigint" || Number.isInteger(value)) && value > 0;
}

function isEmpty(value) {
  if (typeof value !== "object") return false;
  if (Array.isArray(value)) return value.length === 0;
  if (value instanceof Map || value instanceof Set) return value.size === 0;
  // The reply of a query, as node-postgres gives it.
  if (Array.isArray(value.rows) && "rowCount" in value) return value.rows.length === 0;
  return [Object.prototype, null].includes(Object.getPrototypeOf(value)) && Reflect.ownKeys(value).length === 0;
}

module.exports = { Found, foundIn };
