import { TurnwireError } from "./error.js";

export interface CallOptions {
  /** Ends the call, with its retries, by throwing the signal's reason. */
  signal?: AbortSignal | undefined;
}

export interface OwnerOption {
  /** The secret of a running repair. */
  owner?: string | undefined;
}

export interface Request extends CallOptions, OwnerOption {
  method: string;
  path: string;
  query?: Record<string, string | number | boolean | string[] | null | undefined>;
  body?: unknown;
  /** Whether sending it twice is harmless. */
  retries?: boolean;
}

/** A template tag that keeps each value within its segment of the path. */
export function path(template: TemplateStringsArray, ...ids: string[]): string {
  for (const id of ids) {
    // No escape keeps these from naming another route.
    if (["", ".", ".."].includes(id)) throw new TurnwireError(0, "invalid_input", `"${id}" is not an id`);
  }
  return String.raw(template, ...ids.map(encodeURIComponent));
}

export function requestUrl(base: string, request: Request): URL {
  const url = new URL(base.replace(/\/+$/, "") + request.path);
  for (const [name, values] of Object.entries(request.query ?? {})) {
    for (const value of [values ?? []].flat()) url.searchParams.append(name, String(value));
  }
  return url;
}

export function randomId(): string {
  // A page that came over plain HTTP has no `randomUUID`.
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
