import { once } from "node:events";
import { ServerResponse } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { inspect, isDeepStrictEqual } from "node:util";
import { Found, GrantLost, Idemtoken, NoEffect, Refused, ResultNotKept, Unavailable } from "idemtoken";

const job = Object.fromEntries(process.argv.slice(2).map((word) => word.split(/=(.*)/s, 2)));
const RICH = { price: "19.90", id: 2 ** 53 - 1, rate: 0.1, lines: [{ name: "é😀\0" }] };
const RESULTS = {
  unserialisable: { total: NaN },
  lossy: { lines: new Map([["mug", 1]]) },
  large: { note: "x".repeat(1_100_000) },
  huge: { note: "x".repeat(20_000_000) },
  rich: RICH,
  nothing: undefined,
  error: new Error(),
  lookalike: { order: 1001, headers: {}, status: 0 },
  served: Object.assign(new ServerResponse({ method: "POST" }), { statusCode: 402 }),
};
const FOUND = {
  ...{ nothing: null, false: false, empty: [], zero: 0, blank: "", order: 1001, "zero as text": "0" },
  ...{ flag: { exists: false }, "no id": { id: null }, "no rows": { rows: [] }, list: [null] },
  ...{ row: { id: 1, order: 1001 }, wrapped: new Found({ order: 1001 }), "bare row": { order: 1001 } },
};
const named = (suffix) => ({ scope: "pay", subject: "42", key: job.name + suffix });

class Payment {
  currency = "EUR";
  #cents;

  constructor(cents) {
    this.#cents = cents;
  }
}

function fingerprint() {
  const quantity = Number(job.quantity);
  const form = new FormData();
  form.append("quantity", job.quantity);
  return {
    plain: ["mug", quantity],
    rich1: new URLSearchParams({ quantity }),
    rich2: form,
    rich3: { lines: new Map([["mug", quantity]]) },
    rich4: new Set([2n ** 70n + BigInt(quantity)]),
    opaque: { file: new Blob([job.quantity]) },
    hidden: new Payment(quantity),
    set: new Set([quantity, 10 - quantity]),
    ordinary: { day: new Date(Date.UTC(2027, 0, quantity)), coupon: undefined },
  }[job.fingerprint];
}

function hostile(shape) {
  const [core, ...wrappers] = shape.split(".");
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  const loop = [];
  loop.push(loop);
  const cores = { raises: proxy, loops: loop, hides: new Payment(1), huge: "x".repeat(3_000_000) };
  return wrappers.reduce((part, wrapper) => (wrapper === "list" ? [part] : { part }), cores[core]);
}

async function runTwice(idem, shape) {
  let runs = 0;
  for (const _ of [1, 2]) await idem.once(named(shape), () => (runs++, hostile(shape)));
  return `${runs} ${(await idem.status(named(shape))).state}`;
}

async function overlap(idem) {
  const declined = new NoEffect("declined");
  let secondBegins;
  const secondIsWorking = new Promise((resolve) => (secondBegins = resolve));
  const outcomeOf = (suffix, work) => idem.once(named(suffix), work).catch((error) => (error instanceof NoEffect ? "no effect" : error));
  const first = outcomeOf("", async () => {
    await secondIsWorking;
    throw declined;
  });
  const second = outcomeOf("-other", async () => {
    secondBegins();
    await first;
    throw declined;
  });
  return `${await first}\n${await second}`;
}

function find() {
  if (job.find === "raises") throw new Error("crashed");
  return FOUND[job.find];
}

function ownFetch(url, request) {
  return fetch(url, { ...request, headers: { ...request.headers, "X-Own-Client": "yes" } });
}

async function work(grant) {
  if (job.work === "fail") throw new NoEffect();
  if (job.work === "deferred") await sleep(50);
  console.log("worked");
  if (job.work === "crash") throw new Error("crashed");
  if (job.work === "wait") {
    console.log(grant.handle ?? "");
    await once(process.stdin, "data");
    process.stdin.destroy();
  }
  if (job.work === "grant") console.log(`${grant.takeover} ${grant.reason ?? "none"} ${grant.fence}`);
  if (job.work === "nested") {
    job.work = "fail";
    await new Idemtoken(job.url, { apiKey: job.api_key }).once(named("-inner"), work);
  }
  if (job.work === "response") return fetch(job.url);
  return job.work in RESULTS ? RESULTS[job.work] : { order: 1001 };
}

async function drive() {
  const idem = new Idemtoken(job.url, { apiKey: job.api_key, deadlineMs: job.deadline * 1000, fetch: job.http === "own" ? ownFetch : undefined });
  if (job.work === "overlapping") return overlap(idem);
  if (job.work === "show") return inspect(idem, { showHidden: true, depth: 9 }) + JSON.stringify(idem);
  if (job.work === "issue") {
    const tokens = [];
    while (tokens.length < job.quantity) tokens.push(await idem.issue("pay", "42"));
    return tokens.join("\n");
  }
  if (job.work === "hostile") {
    const lines = [];
    for (const shape of job.shapes.split(",")) lines.push(await runTwice(idem, shape));
    return lines.join("\n");
  }
  const operation = {
    scope: "pay",
    subject: "42",
    [job.kind]: job.name === "missing" ? undefined : job.name,
    fingerprint: fingerprint(),
    wait_ms: Number(job.wait),
    renew: job.renew === "yes",
    completes_in_transaction: job.transaction === "yes",
  };
  if (job.lease !== "0") operation.lease_seconds = Number(job.lease);
  if (job.recover !== "0") operation.recover_after_seconds = Number(job.recover);
  if (job.first_sent_at) operation.first_sent_at = job.first_sent_at === "misspelled" ? job.frist_sent_at : job.first_sent_at;
  if (job.work === "cancel") await idem.cancel(operation);
  if (["cancel", "status"].includes(job.work)) {
    const { state, fence = 0 } = await idem.status(operation);
    return `${state} ${fence}`;
  }
  const options = job.find ? { find } : {};
  const { result, replayed, recorded, resultKept } = await idem.once(operation, work, options);
  const value = typeof result === "object" ? (result.order ?? "other") : (result ?? "nothing");
  const words = [replayed ? "replayed" : "ran", isDeepStrictEqual(result, RICH) ? "exactly" : value];
  return [...words, !recorded && "unrecorded", !resultKept && "unkept"].filter(Boolean).join(" ");
}

try {
  console.log(await drive());
} catch (error) {
  if (error instanceof NoEffect) console.log("no effect");
  else if (error instanceof Refused) console.log(`refused ${error.code}${error.granted_at ? " with its time" : ""}`);
  else if (error instanceof ResultNotKept) console.log("result not kept");
  else if (error instanceof Unavailable) console.log("unavailable");
  else if (error instanceof GrantLost) console.log(`lost ${error.result.order}`);
  else console.log(error instanceof TypeError ? "rejected" : error.message);
  console.error(error);
}
