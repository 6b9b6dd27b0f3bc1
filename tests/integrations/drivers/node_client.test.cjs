// What only the Node client has to get right. test_node_client.py runs this against a real service.
const assert = require("node:assert/strict");
const { randomUUID } = require("node:crypto");
const { once } = require("node:events");
const http = require("node:http");
const { test } = require("node:test");
const idemtoken = require("idemtoken");

const { Idemtoken, IdemtokenError, NoEffect, ResultNotKept, Unavailable } = idemtoken;
const url = process.env.SERVICE;
const idem = new Idemtoken(url);
const newOperation = () => ({ scope: "pay", subject: "42", key: randomUUID() });
const post = (path, body) => fetch(url + path, { method: "POST", headers: { "Content-Type": "application/json" }, body });
const fail = (error) => () => Promise.reject(error);

class Dto {
  sku = "mug";
}
class Row {
  sku = "mug";
  save() {}
}
class InheritingRow extends Row {}
class PartlyPrivate {
  sku = "mug";
  #cents = 5;
  cents() {
    return this.#cents;
  }
}
class Private {
  #cents = 5;
  cents() {
    return this.#cents;
  }
}
class StaticallyRead {
  sku = "mug";
  #cents = 5;
  static centsOf(payment) {
    return payment.#cents;
  }
}
class Lazy {
  sku = "mug";
  get lines() {
    return [];
  }
}
class WithJson extends Private {
  toJSON() {
    return { sku: "mug" };
  }
}

async function serving(handler, use) {
  const server = http.createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  try {
    return await use(`http://127.0.0.1:${server.address().port}`);
  } finally {
    server.closeAllConnections();
    server.close();
  }
}

test("each error has its name and the base class", () => {
  for (const name of ["GrantLost", "NoEffect", "Refused", "ResultNotKept", "Unavailable"]) {
    const error = new idemtoken[name](name === "Refused" ? { detail: "why" } : "why");
    assert(error instanceof IdemtokenError && error.name === name && error.stack.startsWith(`${name}: why`), name);
  }
});

test("an instance is a fingerprint only if it cannot hide a field, and its spread is the plain object's", async () => {
  const operation = newOperation();
  const call = (line) => idem.once({ ...operation, fingerprint: { line } }, () => 1);
  await call({ sku: "mug" });
  for (const line of [new Dto(), new WithJson(), { ...new Row() }]) assert((await call(line)).replayed);
  for (const Kind of [Row, InheritingRow, PartlyPrivate, Private, StaticallyRead, Lazy]) {
    await assert.rejects(call(new Kind()), { name: "TypeError", message: /toJSON/ }, Kind.name);
  }
});

test("a set, a map and a form keep their fingerprints", async () => {
  const operation = newOperation();
  const stored = [[10, 9], [["a", 2], ["b", 1]], [["a", "2"], ["a", "1"], ["b", "0"]]];
  await idem.once({ ...operation, fingerprint: stored }, () => 1);
  const fingerprint = [new Set([9, 10]), new Map([["b", 1], ["a", 2]]), new URLSearchParams("b=0&a=2&a=1")];
  assert((await idem.once({ ...operation, fingerprint }, () => 1)).replayed);
});

test("a duplicate gets a row's fields, or is told that it was not kept", async () => {
  async function duplicateOf(result) {
    const operation = newOperation();
    await idem.once(operation, () => result);
    return idem.once(operation, assert.fail);
  }
  for (const Kind of [Dto, Row, InheritingRow, WithJson]) assert.deepEqual((await duplicateOf(new Kind())).result, { sku: "mug" });
  const notKept = [new Private(), new Lazy(), { lines: Promise.resolve([]) }, { at: new Date(NaN) }, [undefined], { toJSON() {} }, { idemtoken: "nothing" }];
  for (const result of notKept) {
    const duplicate = await duplicateOf(result);
    assert.throws(() => duplicate.result, ResultNotKept);
  }
});

test("a long number is exact wherever it stands", async () => {
  const cases = [
    ["[-9007199254740993]", [-9007199254740993n]],
    ["[1,0.1234567890123456789]", [1, "0.1234567890123456789"]],
    ['{"rate":0.30000000000000004,"note":"id:12345678901234567890"}', { rate: 0.30000000000000004, note: "id:12345678901234567890" }],
  ];
  for (const [json, expected] of cases) {
    const operation = newOperation();
    const holder = JSON.stringify({ ...operation, attempt: randomUUID() });
    await post("/keys/claim", holder);
    await post("/keys/complete", `${holder.slice(0, -1)},"result":${json}}`);
    assert.deepEqual((await idem.once(operation, assert.fail)).result, expected);
  }
});

test("the copy of a NoEffect has its class, message, cause and fields", async () => {
  class Declined extends NoEffect {
    card = "visa";
    #code = 51;
    get code() {
      return this.#code;
    }
    explain() {
      return `code ${this.#code}`;
    }
  }
  const declined = Object.freeze(new Declined("declined", { cause: "funds" }));
  const copy = await idem.once(newOperation(), fail(declined)).catch((error) => error);
  assert(copy instanceof Declined);
  assert.deepEqual([copy.message, copy.cause, copy.stack], ["declined", "funds", declined.stack]);
  assert.deepEqual([copy.card, copy.code, copy.explain()], ["visa", 51, "code 51"]);
});

test("a NoEffect from an inner find leaves the outer grant open", async () => {
  for (const inner of [newOperation(), { scope: "pay", subject: "42", token: "0".repeat(32) }]) {
    const outer = newOperation();
    await assert.rejects(idem.once(outer, () => idem.once(inner, assert.fail, { find: fail(new NoEffect()) })), NoEffect);
    assert.equal((await idem.status(outer)).state, "granted");
  }
});

test("a fetch that drops its signal and follows redirects still times out, and is not believed", async () => {
  const options = { deadlineMs: 1000, fetch: (target, { method, headers, body }) => fetch(target, { method, headers, body }) };
  const statusAt = (address) => new Idemtoken(address, options).status(newOperation());
  await assert.rejects(serving(() => {}, statusAt), /no reply before the timeout/);
  const redirect = (request, response) => response.writeHead(307, { Location: url + request.url }).end();
  await assert.rejects(serving(redirect, statusAt), /a redirect/);
});

test("a claim that never connected is not withdrawn", async () => {
  const closed = await serving(assert.fail, (address) => address);
  const calls = [];
  const client = new Idemtoken(closed, { deadlineMs: 1000, fetch: (target, request) => (calls.push(target), fetch(target, request)) });
  await assert.rejects(client.once(newOperation(), assert.fail), /ECONNREFUSED/);
  await client.flush();
  assert.deepEqual([...new Set(calls)], [`${closed}/keys/claim`]);
});

test("a claim whose replies are all lost is released", async () => {
  async function losingReplies(target, request) {
    await (await fetch(target, request)).text();
    throw new Error("lost");
  }
  const client = new Idemtoken(url, { deadlineMs: 300, fetch: losingReplies });
  const operation = newOperation();
  await assert.rejects(client.once(operation, assert.fail), Unavailable);
  await client.flush();
  assert.equal((await idem.status(operation)).state, "released");
});

test("a deadline that is no number is refused, since it would never end", () => {
  for (const deadlineMs of [NaN, "1000", 0]) assert.throws(() => new Idemtoken(url, { deadlineMs }), TypeError);
});

test("an operation may be an instance", async () => {
  class Payment {
    constructor(fields) {
      Object.assign(this, fields);
    }
  }
  assert.equal((await idem.once(new Payment(newOperation()), () => 1)).result, 1);
});

test("a result with a public and a private field is not kept", async () => {
  for (const total of [new PartlyPrivate(), new StaticallyRead()]) {
    assert.equal((await idem.once(newOperation(), () => ({ id: 1, total }))).resultKept, false);
  }
});
