// The page's own types, and short names for those of the API, which are generated into types.d.ts.

type Schemas = import("./types").components["schemas"];

type Ask = Schemas["Ask"];
type Cause = Schemas["Cause"];
type Delta = Schemas["Delta"];
type Engine = Schemas["Engine"];
type Host = Schemas["Host"];
type Plan = Schemas["RepairPlan"];
type Profile = Schemas["Profile"];
type Question = Schemas["Question"];
type RepairResult = Schemas["RepairResult"];
type Repository = Schemas["Repository"];
type Resolution = Schemas["Resolution"];
type Row = Schemas["Event"];
type Session = Schemas["Session"];
type Speech = Schemas["Text"];
type Summary = Schemas["Summary"];

type Payloads = { [Each in Row as Each["kind"]]: Each["payload"] };

/** The keys of a tool call's `input` that the page reads. */
type ToolInput = { command?: string; diff?: string; stage?: string } | null;

type OpenAsk = Ask & { session: string };
type Upload = { name: string; data: string };

/** What the server makes of Markdown. */
type Token = "close" | { text: string } | { open: [string, string | null] };

type Route =
  | { screen: "home" | "engines" }
  | { screen: "search"; query: URLSearchParams }
  | { screen: "session" | "review"; id: string; turn?: string };

/** A line of a patch, with its numbers in the old file and the new. A hunk's heading has neither. */
type PatchLine = { kind: "hunk" | "same" | "added" | "removed"; text: string; old?: number; new?: number };

type Child = Node | string | false | null | undefined;

/** One thing in a transcript. It takes its events in any order, and `draw` shows what it has. */
interface Item {
  node: HTMLElement;
  take(event: Row): void;
  draw?(): void;
}

interface Command {
  name: string;
  hint?: string;
  run(): void;
}

interface Composer {
  node: HTMLElement;
  attach(files: Iterable<File>): void;
  update(session: Summary): void;
  focus(): void;
  /** Gives it the hooks of another screen. */
  tell(onSent: (accepted: Schemas["Accepted"]) => void, running: () => string | undefined): void;
}
