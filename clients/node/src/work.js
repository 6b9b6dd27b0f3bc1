// What the caller's `work` means by the value that it returns, or by the error that it throws.
// The work may have had its effect by then. So a value is known only by its class, and is passed on in a box.
"use strict";

const { IncomingMessage, ServerResponse } = require("node:http");
const { Http2ServerResponse } = require("node:http2");
const { types } = require("node:util");
const { NoEffect } = require("./errors.js");

function refuseGenerator(work) {
  if (types.isGeneratorFunction(work) || types.isGeneratorObject(work)) {
    throw new TypeError("the work is a generator, which does nothing until it is read");
  }
}

/** Returns { result }. Whatever the work returns is its success, for good. */
async function runWork(work, grant) {
  let result = work(grant);
  if (unlessItThrows(() => typeof result.then === "function")) result = await result;
  refuseGenerator(result);
  if (unlessItThrows(() => result instanceof Error)) throw new TypeError("the work returned an error; throw it", { cause: result });
  const status = unlessItThrows(() => statusOf(result));
  if (status >= 400 || status === 0) throw new TypeError(`the work returned a response with status ${status}; throw on failure`);
  return { result };
}

function statusOf(result) {
  if (result instanceof Response) return result.status;
  return [IncomingMessage, ServerResponse, Http2ServerResponse].some((kind) => result instanceof kind) ? result.statusCode : undefined;
}

/** A proxy can throw at any look. */
function unlessItThrows(look) {
  try {
    return look();
  } catch {
    return undefined;
  }
}

// A NoEffect speaks for the innermost `once`, and says nothing of the work around it.
const fromInnerCalls = new WeakSet();

function hadNoEffect(error) {
  return error instanceof NoEffect && !fromInnerCalls.has(error);
}

/** A NoEffect leaves `once` as a marked copy, since other calls may throw the original too. */
function rethrow(error) {
  if (!hadNoEffect(error)) throw error;
  const copy = Object.setPrototypeOf(new Error(), Object.getPrototypeOf(error));
  Object.defineProperties(copy, { ...Object.getOwnPropertyDescriptors(error), stack: { value: error.stack, writable: true } });
  // A #private field cannot be copied, so the getters and methods of a subclass go on using the original.
  for (let subclass = Object.getPrototypeOf(error); subclass !== NoEffect.prototype; subclass = Object.getPrototypeOf(subclass)) {
    for (const name of Object.getOwnPropertyNames(subclass).filter((name) => name !== "constructor" && !Object.hasOwn(copy, name))) {
      Object.defineProperty(copy, name, { get: () => (typeof error[name] === "function" ? error[name].bind(error) : error[name]) });
    }
  }
  fromInnerCalls.add(copy);
  throw copy;
}

module.exports = { hadNoEffect, refuseGenerator, rethrow, runWork };
