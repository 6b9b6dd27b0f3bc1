// JSON, without the losses that JSON.stringify and JSON.parse accept in silence.
"use strict";

const { randomUUID } = require("node:crypto");

// Only a number with 16 digits or an exponent can be rounded.
const LONG_NUMBER = /[:,[]\s*(-?\d(?:[\d.]{15}|[\d.]*e)[\d.e+-]*)/gi;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const traitsByPrototype = new WeakMap();

/** A replacer for JSON.stringify. It throws for a value that would become null or {}, or lose a field. */
function withoutLoss(name, value) {
  if (typeof value === "function" || typeof value === "symbol") throw new TypeError(`JSON has no ${typeof value}`);
  if (typeof value === "number" && !Number.isFinite(value)) throw new TypeError(`JSON has no ${value}`);
  if (Number.isInteger(value) && !Number.isSafeInteger(value)) throw new TypeError("a number above 2^53 may have lost digits; use a string or a BigInt");
  if (value === null && this[name] instanceof Date) throw new TypeError("JSON has no invalid Date");
  if (value === undefined && Array.isArray(this)) throw new TypeError("a list has undefined; make it null");
  if (isObject(value) && hidesAField(value)) throw new TypeError(`JSON cannot hold all of a ${value.constructor?.name}; make it a plain object`);
  return typeof value === "bigint" ? String(value) : value;
}

function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function hidesAField(object) {
  if (Object.prototype.toString.call(object) !== "[object Object]") return true;
  const fields = Object.keys(object).length;
  const { hidesFields, hasCode } = traitsOf(Object.getPrototypeOf(object));
  return hidesFields || Reflect.ownKeys(object).length > fields || (hasCode && fields === 0);
}

/** A #private field cannot be seen. But only a class with code can use one: a method, or a constructor with arguments. */
function traitsOf(prototype) {
  // This is Object.prototype, of any realm.
  if (prototype === null || Object.getPrototypeOf(prototype) === null) return { hidesFields: false, hasCode: false };
  if (!traitsByPrototype.has(prototype)) {
    const { constructor } = prototype;
    const parent = traitsOf(Object.getPrototypeOf(prototype));
    const isMethodOf = (owner) => (name) => typeof Object.getOwnPropertyDescriptor(owner, name).value === "function";
    const hasStaticMethod = Reflect.ownKeys(constructor ?? {}).some(isMethodOf(constructor));
    // A class with such a field has this sign, or calls the function that a compiler puts in its place.
    const namesAPrivateField = ["#", "PrivateField"].some((sign) => String(constructor).includes(sign));
    traitsByPrototype.set(prototype, {
      hidesFields: parent.hidesFields || namesAPrivateField || !Object.getOwnPropertyNames(prototype).every(isMethodOf(prototype)),
      hasCode: parent.hasCode || Reflect.ownKeys(prototype).length > 1 || hasStaticMethod || constructor?.length > 0,
    });
  }
  return traitsByPrototype.get(prototype);
}

/** Another language may have stored more digits than a number has. Such an integer is a BigInt, and a fraction its text. */
function parseExactly(json) {
  if ([...json.matchAll(LONG_NUMBER)].every(([, token]) => isExact(token))) return JSON.parse(json);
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

module.exports = { isObject, parseExactly, traitsOf, withoutLoss };
