// As shop.py.
const fs = require("node:fs");
const path = require("node:path");
const { setTimeout: sleep } = require("node:timers/promises");
const { Idemtoken, NoEffect, Refused } = require("idemtoken");
const { checkout } = require("./checkout.cjs");

const [url, table, createdAt, scene] = process.argv.slice(2);
const idem = new Idemtoken(url);
const cart = { user: "42", id: path.basename(table), createdAt: new Date(createdAt) };
const key = { scope: "pay", subject: "42", key: cart.id, first_sent_at: cart.createdAt };

async function place() {
  await sleep(300);
  if (scene === "rolls back") throw new NoEffect();
  if (scene !== "dies before") fs.appendFileSync(table, "order\n");
  if (scene.startsWith("dies")) process.exit(9);
  return 1001;
}

async function idOf() {
  if (scene === "find fails") throw new Error();
  return fs.existsSync(table) ? 1001 : null;
}

async function play() {
  if ((await import("idemtoken")).NoEffect !== NoEffect) return "two NoEffect classes";
  if (scene === "status") return (await idem.status(key)).state;
  if (scene === "cancel") return (await idem.cancel(key)) ?? "cancelled";
  if (scene === "issue") return idem.issue("pay", "42", { ttl_seconds: 7200, max_live: 1 });
  if (scene === "hurried") return new Idemtoken(url, { deadlineMs: 1000 }).status(key);
  if (scene === "flush") {
    await idem.once(key, place);
    await idem.flush();
    process.exit(0);
  }
  if (scene.startsWith("bare")) {
    const operation = scene.slice(5) ? { scope: "pay", subject: "42", token: scene.slice(5) } : key;
    const { replayed, result } = await idem.once(operation, place, { find: idOf });
    return `${replayed ? "replayed" : "ran"} ${result}`;
  }
  return (await checkout(idem, cart, { place, idOf })) ?? "again";
}

play().then(console.log, (error) => console.log(error instanceof Refused ? `${error.code} ${error.reason ?? ""}` : "again"));
