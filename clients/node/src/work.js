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

// These put the starts of steps, and the errors that end them, in order. A program may throw one error many times.
let ticks = 0;
const leftAStepAt = new WeakMap();

/** One call of `once`. A NoEffect that leaves it speaks for it, and says nothing of the work around it. */
class Step {
  #beganAt = ++ticks;

  hadNoEffect(error) {
    return error instanceof NoEffect && (leftAStepAt.get(error) ?? 0) < this.#beganAt;
  }

  endWith(error) {
    if (error instanceof NoEffect) leftAStepAt.set(error, ++ticks);
  }
}

module.exports = { Step, refuseGenerator, runWork };
