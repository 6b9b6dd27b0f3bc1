import { Idemtoken, IdemtokenError, Refused, Unavailable } from "idemtoken";

const idem = new Idemtoken("http://127.0.0.1:8080", { apiKey: "key" });
const token: string = await idem.issue("pay", 42);
const { result } = await idem.once({ token, lease_seconds: 5 }, async (grant) => ({ fence: grant.fence, at: new Date() }));
export const fence: number = result.fence;
export const grantedAt = (refused: Refused): string | undefined => refused.granted_at;
await idem.once({ key: 7, first_sent_at: new Date(), recover_after_seconds: 60 }, () => 1, { find: () => null });
export const plain = new Idemtoken("http://127.0.0.1:8080", { fetch });
export const traced = new Idemtoken("http://127.0.0.1:8080", { fetch: (url, request) => fetch(url, { ...request, keepalive: true }) });
export function statusFor(error: IdemtokenError): number {
  if (error instanceof Unavailable) return 503;
  return error instanceof Refused ? error.status : 500;
}

// @ts-expect-error: only the deadline ends the tries.
new Idemtoken("http://127.0.0.1:8080", { tries: 5 });
// @ts-expect-error: a duplicate gets the date as a string.
export const at: Date = result.at;
// @ts-expect-error: the field is lease_seconds.
await idem.once({ token, lease: 5 }, () => 1);
