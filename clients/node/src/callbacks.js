// What the caller's `work` and `find` mean by the values that they return.
"use strict";

const { types } = require("node:util");

function refuseGenerator(work) {
  if (types.isGeneratorFunction(work) || types.isGeneratorObject(work)) {
    throw new TypeError("the work is a generator, which does nothing until it is read");
  }
}

/** Whatever the work returns is its success, for good. */
function refuseFailure(result) {
  refuseGenerator(result);
  if (result instanceof Error) throw new TypeError("the work returned an error; throw it", { cause: result });
  const status = result?.headers && (result.status ?? result.statusCode);
  if (typeof status === "number" && (status >= 400 || status === 0)) {
    throw new TypeError(`the work returned a response with status ${status}; throw on failure`);
  }
  return result;
}

/** The result that `find` has found, or undefined. */
function foundIn(value) {
  if (value === undefined || value === null || value === false) return undefined;
  if (isUnclear(value)) throw new TypeError("find returned what may mean an order or none; return the result, or null");
  return isEmpty(value) ? undefined : value;
}

function isUnclear(value) {
  if (typeof value !== "object") return !value || typeof value === "function";
  // The one row of a count, or mysql2's [rows, fields].
  if (Array.isArray(value)) return (value.length === 1 && !value[0]) || (Array.isArray(value[0]) && value[0].length === 0);
  // A cursor that has not been read, or a response that is no success.
  return Symbol.asyncIterator in value || typeof value.next === "function" || (value.ok === false && "headers" in value);
}

function isEmpty(value) {
  if (Array.isArray(value)) return value.length === 0;
  if (value instanceof Map || value instanceof Set) return value.size === 0;
  // The reply of a query, as node-postgres gives it.
  if (Array.isArray(value.rows) && "rowCount" in value) return value.rows.length === 0;
  return [Object.prototype, null].includes(Object.getPrototypeOf(value)) && Object.keys(value).length === 0;
}

module.exports = { foundIn, refuseFailure, refuseGenerator };
