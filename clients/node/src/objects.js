// What JSON.stringify would silently write as null or {}, or leave out.
"use strict";

/** A #private field, a compiler's or a WeakMap's stand-in for one, or the state of a built-in class. */
const HIDDEN_STATE = /\.#[\w$]|^\s*#[\w$]|[{;]\s*#[\w$]|PrivateField|\.set\(this\b|\[native code\]/m;

function refuseLossy(value) {
  if (typeof value === "number" && !Number.isFinite(value)) throw new TypeError(`JSON has no ${value}`);
  if (["function", "symbol"].includes(typeof value)) throw new TypeError(`JSON has no ${typeof value}`);
  if (typeof value === "object" && value !== null && !Array.isArray(value) && hidesAPart(value)) {
    throw new TypeError(`JSON cannot hold all of a ${value.constructor?.name ?? "Object"}; turn it into a plain object first`);
  }
  return value;
}

function hidesAPart(object) {
  if (Object.prototype.toString.call(object) !== "[object Object]") return true;
  if (Reflect.ownKeys(object).length > Object.keys(object).length) return true;
  return classesOf(object).some((prototype) => {
    const members = Object.values(Object.getOwnPropertyDescriptors(prototype));
    const hasState = members.some((member) => member.get || typeof member.value !== "function");
    return hasState || (Object.hasOwn(prototype, "constructor") && HIDDEN_STATE.test(prototype.constructor.toString()));
  });
}

/** Its prototypes, without Object's. */
function classesOf(object) {
  const prototype = Object.getPrototypeOf(object);
  return prototype === null || Object.getPrototypeOf(prototype) === null ? [] : [prototype, ...classesOf(prototype)];
}

/** A replacer is given what toJSON made of a value, and that is null for an invalid Date. */
function refuseInvalidDate(original) {
  if (original instanceof Date && Number.isNaN(original.getTime())) throw new TypeError("JSON has no invalid Date");
}

module.exports = { refuseInvalidDate, refuseLossy };
