/** Leave out a field that you do not use. Except for a token, undefined and null are errors, since a misspelled property gives them. */
export interface Operation {
  scope?: string;
  subject?: string | number | bigint;
  token?: string | null | undefined;
  key?: string | number | bigint;
  /** JSON, which may also hold a BigInt, Map, Set, URLSearchParams, or FormData without files. Its undefined fields are left out. */
  fingerprint?: unknown;
  /** For a key: a time no later than the first try, such as when the cart was made. */
  first_sent_at?: Date | string | number;
  wait_ms?: number;
  lease_seconds?: number;
  /**
   * For a key: the longest that the work can take. If the store may have lost the key's record, then that long after the
   * loss the work runs, unless `find` has its result. It needs `find`, and sets no lease.
   */
  recover_after_seconds?: number;
  /** False lets the lease lapse even though the work still runs. */
  renew?: boolean;
  /** The work passes `grant.handle` to `idemtoken.complete` in its own PostgreSQL transaction. */
  completes_in_transaction?: boolean;
}

export interface Grant {
  attempt: string;
  fence: number;
  takeover: boolean;
  /** "forgotten" if the store may have lost the record of this key. */
  reason?: string;
  lease_expires_at?: string;
  /** Only on PostgreSQL. */
  handle?: string;
}

/** What a duplicate gets for a result of type T. A value with `toJSON`, such as a Date, comes back in that form, and a BigInt as text. */
export type Replayed<T> = T extends { toJSON(): infer Json }
  ? Json
  : T extends bigint
    ? string
    : T extends object
      ? { [Name in keyof T]: Replayed<T[Name]> }
      : T;

export interface Outcome<T> {
  /** For a duplicate, reading it throws `ResultNotKept` if it was not kept and `find` has none. */
  result: T | Replayed<T>;
  replayed: boolean;
  /** False while the service has not confirmed the completion. */
  recorded: boolean;
  /** False if duplicates get the result only from `find`. */
  resultKept: boolean;
}

type Nothing = null | undefined | false;

/** Return this from `find` to say that a value is an earlier run's result, whatever it looks like. */
export class Found<T> {
  constructor(result: T);
  result: T;
}

export interface Status {
  state: "unknown" | "forgotten" | "issued" | "granted" | "released" | "completed" | "cancelled";
  attempt?: string;
  fence?: number;
  takeover?: boolean;
  granted_at?: string;
  lease_expires_at?: string;
  expires_at?: string;
  result?: unknown;
}

export class IdemtokenError extends Error {}

/** Throw this from work that failed and changed nothing: only then may another attempt run. It frees only the innermost `once`. */
export class NoEffect extends IdemtokenError {}

/** The work must not run. `code` says why. */
export class Refused extends IdemtokenError {
  constructor(problem: { status?: number; code: string; detail: string; reason?: string; result?: unknown; granted_at?: string; lease_expires_at?: string });
  status: number;
  code: string;
  /** "void" for a token whose use the store may have lost, and "forgotten" for such a key. */
  reason?: string;
  result: unknown;
  granted_at?: string;
  lease_expires_at?: string;
}

/** The service could not decide, and this call did not run the work. Answer 503, and log the message. */
export class Unavailable extends IdemtokenError {}

/** The work ran, but it no longer held the grant, so another attempt may have run it too. */
export class GrantLost extends IdemtokenError {
  constructor(message: string, result: unknown);
  result: unknown;
}

/** The work is done, but its result was not kept, and `find` has none. */
export class ResultNotKept extends IdemtokenError {}

export interface Options {
  apiKey?: string;
  timeoutMs?: number;
  /** For all the tries of one call together. `wait_ms` is added to it. */
  deadlineMs?: number;
  /** Your own HTTP client, which then makes every call. */
  fetch?: (url: string, request: FetchRequest) => Promise<{ status: number; redirected?: boolean; text(): Promise<string> }>;
}

type FetchRequest = { method: "POST"; headers: Record<string, string>; body: string; redirect: "manual"; signal: AbortSignal };

export class Idemtoken {
  constructor(url: string | URL, options?: Options);
  issue(scope: string, subject: string | number | bigint, options?: { ttl_seconds?: number; max_live?: number }): Promise<string>;
  /**
   * Runs `work` and keeps its JSON result, or returns the first run's result.
   * `find` returns an earlier run's result from your own table, or else null, undefined, false or an empty collection.
   * Unless the work may have run, that result must be an id, true, a row with an id, or a `Found`.
   */
  once<T>(
    operation: Operation,
    work: (grant: Grant) => T | PromiseLike<T>,
    options?: { find?: () => T | Found<T> | Nothing | PromiseLike<T | Found<T> | Nothing> },
  ): Promise<Outcome<T>>;
  status(operation: Operation): Promise<Status>;
  /** Makes sure that the work does not start. Throws `Refused` if it is too late to be sure. */
  cancel(operation: Operation): Promise<void>;
  /** Waits for the completions that are still being tried. Call it where the process may be frozen or ended. */
  flush(): Promise<void>;
}
