import type { Failure } from "./types.js";

/** A call that was refused or that failed. `status` is 0 if there was no reply. */
export class TurnwireError extends Error {
  override readonly name = "TurnwireError";

  constructor(
    readonly status: number,
    readonly code: string,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** Whether the same request may well succeed later. */
export function isTransient(error: unknown): error is TurnwireError {
  if (!(error instanceof TurnwireError)) return false;
  // `engine_failed` is a 502 too, but the server is there and has given its answer.
  return (
    error.code === "connection_failed" || ([502, 503, 504].includes(error.status) && error.code !== "engine_failed")
  );
}

export function hasCode(error: unknown, code: string): error is TurnwireError {
  return error instanceof TurnwireError && error.code === code;
}

export function connectionFailed(cause: unknown): TurnwireError {
  // Node's fetch says only "fetch failed", and keeps the reason one level down.
  const reason = cause instanceof Error && cause.cause instanceof Error ? cause.cause : cause;
  const detail = reason instanceof Error ? reason.message : String(reason);
  return new TurnwireError(0, "connection_failed", `the connection failed: ${detail}`, { cause });
}

export function unexpectedReply(status: number): TurnwireError {
  return new TurnwireError(status, "unexpected_reply", `the reply (HTTP ${status}) is not one of turnwire's`);
}

/** The error in the body of a reply, which may be a proxy's. */
export function refusal(status: number, body: string): TurnwireError {
  try {
    const { code, message } = (JSON.parse(body) as Failure).error;
    return code ? new TurnwireError(status, code, message) : unexpectedReply(status);
  } catch {
    return unexpectedReply(status);
  }
}
