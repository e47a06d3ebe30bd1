export { Client, type ClientOptions, type FeedOptions } from "./client.js";
export { TurnwireError } from "./error.js";
export type { Feed } from "./feed.js";
export type { CallOptions, OwnerOption } from "./request.js";
export type * from "./types.js";
