// Reads a file that is to go with a prompt.

/** Browsers' other names for what engines carry. @type {Record<string, string>} */
const ALIASES = { "audio/x-wav": "audio/wav", "audio/x-m4a": "audio/mp4", "audio/mp3": "audio/mpeg" };

/**
 * A file as base64, unless the engine could not take it.
 * @param {File} file
 * @param {Engine | undefined} engine
 * @param {number} limit
 * @returns {Promise<string>}
 */
export async function encode(file, engine, limit) {
  if (file.size > limit) throw new Error(`${file.name} is larger than ${(limit / 2 ** 20).toLocaleString()} MiB.`);
  const start = new Uint8Array(await file.slice(0, 4096).arrayBuffer());
  const isText = file.type !== "application/pdf" && (!start.includes(0) || start[0] + start[1] === 0xff + 0xfe);
  // A browser goes by the name. Where that says nothing, the server goes by the content.
  const isNamed = !["", "application/octet-stream"].includes(file.type);
  if (engine && isNamed && !isText && !engine.media.includes(ALIASES[file.type] ?? file.type)) {
    const kinds = ["text", ...engine.media.map((type) => type.split("/")[1].toUpperCase())];
    throw new Error(`${engine.engine} cannot take ${file.name}. It takes ${kinds.join(", ")}.`);
  }
  const reader = new FileReader();
  reader.readAsDataURL(file);
  await new Promise((resolve) => reader.addEventListener("loadend", resolve));
  if (typeof reader.result !== "string") throw new Error(`${file.name} cannot be read.`);
  return reader.result.split(",")[1] ?? "";
}
