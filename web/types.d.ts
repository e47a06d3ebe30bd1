// The API's shapes, as far as the page reads them.

type Child = Node | string | false | null | undefined;

interface Cause {
  code: string;
  message: string;
}

interface Engine {
  engine: string;
  installed: boolean;
  install_command: string | null;
  login_command: string | null;
  postures: { posture: string; note: string | null }[];
  media: string[];
  abilities: string[];
}

interface Host {
  name: string;
  online: boolean;
  /** These come from a hub alone. */
  draining?: boolean;
  labels?: Record<string, string>;
  capacity?: number;
  working?: number;
  allow: string[];
  max_posture: string;
  attachment_bytes: number;
  engines: Engine[];
}

interface Summary {
  id: string;
  host: string;
  host_online: boolean;
  engine: string;
  cwd: string;
  posture: string;
  model: string | null;
  is_repair: boolean;
  title: string;
  status: "idle" | "queued" | "running" | "waiting";
  queued: number;
  held: Cause | null;
  open_asks: number;
  created: string;
  updated: string;
}

interface Session extends Summary {
  asks: Ask[];
  queue: { turn: string; after: number }[];
  undelivered: string[];
}

interface Question {
  id: string;
  question: string;
  options: { label: string; description: string }[];
  free_text: boolean;
  multiple?: boolean;
}

interface Ask {
  id: string;
  type: string;
  title: string;
  options: { id: string; label: string }[];
  reason?: string;
  command?: string;
  cwd?: string;
  diff?: string;
  url?: string;
  input?: unknown;
  questions?: Question[];
}

interface Resolution {
  id: string;
  by: string;
  decision: string;
  answers?: Record<string, string[]>;
}

interface Delta {
  id: string;
  offset: number;
  text: string;
  skipped?: number;
}

interface Speech {
  id: string;
  text: string;
  partial?: boolean;
  replaces?: string;
  phase?: string;
}

interface RepairResult {
  repair: string;
  verdict: string;
  changed: string[];
  findings: { code: string; path?: string; message: string; weakens: boolean }[];
}

interface Payloads {
  lifecycle: {
    phase: string;
    engine?: string;
    version?: string;
    resumed?: boolean;
    posture_note?: string;
    expected?: boolean;
    reason?: string;
  };
  input: { text: string; attachments: { name: string }[] };
  turn_start: { origin: string };
  text_delta: Delta;
  text: Speech;
  thought: Speech;
  tool_call: {
    id: string;
    tool: string;
    title: string;
    input: { command?: string; diff?: string; stage?: string } | null;
  };
  tool_delta: Delta;
  tool_result: { id: string; status: string; output: string; exit_code?: number };
  plan: { steps: { step: string; status: string }[] };
  diff: { diff: string };
  approval_request: Ask;
  approval_resolved: Resolution;
  request_refused: { method: string; reason: string };
  usage: { input_tokens: number; output_tokens: number };
  notice: Cause;
  error: Cause;
  turn_result: { status: string; error?: string; resets_at?: string };
  repair_stage: { stage: string; attempt: number; estimate_ms?: number };
  repair_result: RepairResult;
}

type Row = {
  [Kind in keyof Payloads]: {
    session: string;
    seq: number;
    ts: string;
    kind: Kind;
    turn?: string;
    agent?: string;
    payload: Payloads[Kind];
  };
}[keyof Payloads];

/** One thing in a transcript. It takes its events in any order, and `draw` shows what it has. */
interface Item {
  node: HTMLElement;
  take(event: Row): void;
  draw?(): void;
}

interface Profile {
  name: string;
  steps: { command: string[] }[];
}

interface Repository {
  repository: string;
  engine: string;
  auto_approve: boolean;
  profiles: Profile[];
}

interface Plan {
  repository: string;
  folder: string;
  profile: Profile | null;
  engine: string;
  auto_approve: boolean;
  auto_approve_means: string;
  notes: string[];
  problem: Cause | null;
}

/** A repair that this tab started. */

interface Command {
  name: string;
  hint?: string;
  run(): void;
}
