import { Idemtoken, Refused } from "idemtoken";

const idem = new Idemtoken("http://127.0.0.1:8080", { apiKey: "key" });
const token: string = await idem.issue("pay", 42);
const { result } = await idem.once({ token, lease_seconds: 5 }, async (grant) => ({ fence: grant.fence, at: new Date() }));
export const fence: number = result.fence;
export const grantedAt = (refused: Refused): string | undefined => refused.granted_at;
await idem.once({ key: 7, first_sent_at: new Date(), recover_after_seconds: 60 }, () => 1, { find: () => null });

// @ts-expect-error: a duplicate gets the date as a string.
export const at: Date = result.at;
// @ts-expect-error: the field is lease_seconds.
await idem.once({ token, lease: 5 }, () => 1);
