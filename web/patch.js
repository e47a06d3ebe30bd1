// Reads a patch as git writes it, and finds the words that differ between two lines.

const HUNK = /^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/;
const WORDS = /[\p{L}\p{N}_]+|\s+|./gsu;
/** Of the table that compares two lines. Longer ones get no marks. */
const MOST_CELLS = 40_000;
/** @type {Record<string, string>} */
const ESCAPED = { a: "\x07", b: "\b", t: "\t", n: "\n", v: "\v", f: "\f", r: "\r" };

/** The lines of each file, by its path. @param {string} patch */
export function parsePatch(patch) {
  /** @type {Map<string, PatchLine[]>} */
  const files = new Map();
  /** @type {PatchLine[]} */
  let lines = [];
  let [oldName, old, now, oldLeft, newLeft] = ["", 0, 0, 0, 0];
  for (const line of patch.split("\n")) {
    const [mark, text, hunk] = [line[0], line.slice(1), HUNK.exec(line)];
    if (mark === "\\") {
      lines.push({ kind: "hunk", text: text.trim() });
    } else if (oldLeft + newLeft > 0 && ["-", "+", " "].includes(mark)) {
      // The counts tell the removal of `-- x` from the next file's name.
      if (mark !== "+") oldLeft--;
      if (mark !== "-") newLeft--;
      const kind = mark === "-" ? "removed" : mark === "+" ? "added" : "same";
      lines.push({ kind, text, old: mark === "+" ? undefined : old++, new: mark === "-" ? undefined : now++ });
    } else if (hunk) {
      [old, oldLeft, now, newLeft] = hunk.slice(1).map((number) => Number(number ?? 1));
      lines.push({ kind: "hunk", text: line });
    } else if (line.startsWith("--- ")) {
      oldName = line.slice(4);
    } else if (line.startsWith("+++ ")) {
      const path = pathOf(line === "+++ /dev/null" ? oldName : line.slice(4));
      // A file that becomes a link has two parts.
      files.set(path, (lines = files.get(path) ?? []));
    }
  }
  return files;
}

/** Git quotes an unusual name as C does, with its bytes in octal. @param {string} name */
function pathOf(name) {
  const bytes = (/** @type {string} */ run) => Uint8Array.from(run.split("\\").slice(1), (octal) => parseInt(octal, 8));
  const unquoted = /^"(.*)"\t?$/s
    .exec(name)?.[1]
    .replace(/((?:\\[0-7]{3})+)|\\(.)/g, (_, run, sign) =>
      run ? new TextDecoder().decode(bytes(run)) : (ESCAPED[sign] ?? sign),
    );
  return (unquoted ?? name.replace(/\t$/, "")).slice("a/".length);
}

/**
 * Each line as runs of text, of which every second one has changed. Nothing if the lines have too little in common.
 * @param {string} before
 * @param {string} after
 */
export function changedWords(before, after) {
  const [a, b] = [before, after].map((line) => line.match(WORDS) ?? []);
  if (a.length * b.length > MOST_CELLS) return undefined;
  // How many words the rest of each has in common.
  const common = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--)
    for (let j = b.length - 1; j >= 0; j--)
      common[i][j] = a[i] === b[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
  const runs = [[""], [""]];
  /** @type {(side: number, word: string, hasChanged: boolean) => void} */
  const put = (side, word, hasChanged) => {
    const own = runs[side];
    if ((own.length % 2 === 0) === hasChanged) own[own.length - 1] += word;
    else own.push(word);
  };
  for (let [i, j] = [0, 0]; i < a.length || j < b.length; ) {
    if (a[i] === b[j]) [a[i++], b[j++]].forEach((word, side) => put(side, word, false));
    else if (j === b.length || (i < a.length && common[i + 1][j] >= common[i][j + 1])) put(0, a[i++], true);
    else put(1, b[j++], true);
  }
  const kept = runs[0]
    .filter((_, at) => at % 2 === 0)
    .join("")
    .trim().length;
  return 3 * kept >= Math.min(before.trim().length, after.trim().length) ? runs : undefined;
}
