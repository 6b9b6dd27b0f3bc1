// Usage: node measure.mjs URL bare|client small|large
// Prints this process's CPU microseconds for one first run, and for one duplicate.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { Idemtoken } from "idemtoken";

const [url, caller, size] = process.argv.slice(2);
const { lines, calls } = { small: { lines: 1, calls: 500 }, large: { lines: 6000, calls: 30 } }[size];
const order = {
  id: 1001,
  currency: "EUR",
  lines: Array.from({ length: lines }, (_, id) => ({ id, sku: `SKU-${id}`, name: `Blue mug no. ${id}`, quantity: 1 + (id % 5), price: 19.95 })),
};
const fingerprint = { cart: 7, total: "19.95" };
const idem = new Idemtoken(url);

async function post(path, body) {
  const response = await fetch(url + path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
  return response.json();
}

async function bare(key) {
  const holder = { scope: "pay", subject: "42", key, attempt: randomUUID() };
  const reply = await post("/keys/claim", { ...holder, fingerprint });
  if (reply.code === "already_completed") return { result: reply.result, replayed: true };
  assert.equal(reply.state, "granted");
  assert.equal((await post("/keys/complete", { ...holder, result: order })).state, "completed");
  return { result: order, replayed: false };
}

function client(key) {
  return idem.once({ scope: "pay", subject: "42", key, fingerprint }, () => order);
}

async function microsecondsForEach(keys, areDuplicates) {
  const run = { bare, client }[caller];
  const before = process.cpuUsage();
  for (const key of keys) {
    const { result, replayed } = await run(key);
    assert(replayed === areDuplicates && result.lines.length === lines);
  }
  const { user, system } = process.cpuUsage(before);
  return Math.round((user + system) / keys.length);
}

async function measure() {
  const keys = Array.from({ length: calls }, () => randomUUID());
  return [await microsecondsForEach(keys, false), await microsecondsForEach(keys, true)];
}

// The first round warms up the JIT.
await measure();
console.log((await measure()).join(" "));
