import { Idemtoken, NoEffect, Refused, Unavailable } from "./once.mjs";

const [url, apiKey, kind, name, behaviour] = process.argv.slice(2);
const idem = new Idemtoken(url, { apiKey });

async function work() {
  if (behaviour === "fail") throw new NoEffect();
  console.log("worked");
  if (behaviour === "crash") throw new Error("crashed");
  return { order: 1001 };
}

try {
  if (kind === "issue") {
    console.log(await idem.issue("pay", "42"));
  } else {
    const options = { fingerprint: ["mug"], wait_ms: 50, lease_seconds: 600 };
    const { result, replayed } = await idem.once({ scope: "pay", subject: "42", [kind]: name, ...options }, work);
    console.log(`${replayed ? "replayed" : "ran"} ${result.order}`);
  }
} catch (error) {
  if (error instanceof NoEffect) console.log("no effect");
  else if (error instanceof Refused) console.log(`refused ${error.code}`);
  else console.log(error instanceof Unavailable ? "unavailable" : error.message);
}
