// Puts times, counts, names and the server's messages in the words of the page.

/** Advice for the command line, and what does the same here. @type {[RegExp, string][]} */
const ADVICE = [
  [/`turnwire undo [^`]*`/g, "Undo"],
  [/ \(--force\)/g, ""],
  [/--force/g, "forcing it"],
  [/--files-only/g, "choosing only the files"],
  [/--memory-only/g, "choosing only the memory"],
  [/run `turnwire commit`/g, "commit"],
  [/run `turnwire (install|login) \S+`(?! on the host)/g, "see Engines"],
  [/; (?:if the folder has moved, resume with --cwd|--cwd chooses the folder)/g, ""],
];
const UTC_TIME = /\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?Z/g;
/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [
  ["day", 86_400_000],
  ["hour", 3_600_000],
  ["minute", 60_000],
];
const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {string} time */
export const localTime = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** @param {string} time */
export function ago(time) {
  const since = Date.now() - Date.parse(time);
  const [unit, length] = UNITS.find(([, length]) => since >= length) ?? [];
  return unit && length ? relative.format(-Math.floor(since / length), unit) : "just now";
}

/** @param {string} message One of the server's. */
export function worded(message) {
  return ADVICE.reduce((text, [advice, own]) => text.replace(advice, own), message).replace(UTC_TIME, localTime);
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? worded(error.message) : String(error));

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${compact.format(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {Child[]} parts */
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");

/** @param {Schemas["Usage"]} usage */
export const spent = ({ total_tokens, cost_usd = 0 }) =>
  dotted(total_tokens > 0 && counted(total_tokens, "token"), cost_usd >= 0.005 && `$${cost_usd.toFixed(2)}`);

/** @param {Schemas["FileDiff"][]} files */
export function changeCount(files) {
  const sum = (/** @type {"added" | "removed"} */ side) => files.reduce((sum, file) => sum + file[side], 0);
  return `${counted(files.length, "file")} +${sum("added")} −${sum("removed")}`;
}

/** @param {Summary} session */
export const titleOf = (session) => visible(session.title) || "New session";

/** @param {string} path */
export const folderName = (path) => visible(path.split(/[\\/]/).findLast(Boolean) ?? path);

/**
 * Shows the characters that would hide or reorder what a person is asked to approve.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(
    /[^\P{C}\n\t\u200d]/gu,
    (sign) => `⟨U+${sign.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}⟩`,
  );
}

/** @param {Schemas["Budget"]} budget */
export const budgetWords = ({ tokens, tool_calls, seconds, usd }) =>
  [
    tokens !== undefined && counted(tokens, "token"),
    tool_calls !== undefined && counted(tool_calls, "tool call"),
    seconds !== undefined && counted(seconds, "second"),
    usd !== undefined && `$${usd}`,
  ]
    .filter(Boolean)
    .join(", ");
