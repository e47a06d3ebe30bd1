// A session as a row of a list.

import { h } from "./dom.js";
import { outcomeOf, remainsOf } from "./outcomes.js";
import { links } from "./router.js";
import { store } from "./store.js";
import { ago, changeCount, dotted, folderName, localTime, spent, titleOf, visible, worded } from "./wording.js";

/** @param {Summary} session */
export const placeOf = ({ engine, is_repair, host, cwd }) =>
  dotted(folderName(cwd), is_repair ? "repair" : engine, store.hosts.length > 1 && host);

/**
 * @param {Summary} session
 * @param {boolean} isShown
 */
export function shortRow(session, isShown) {
  const [word, tone] = outcomeOf(session);
  const link = h(
    "a",
    { href: links.session(session.id), "aria-current": isShown && "page" },
    h("span", { class: `dot ${tone}` }),
    h(
      "span",
      { class: "name" },
      titleOf(session),
      h("small", {}, dotted(word, session.parent && "fork", ago(session.updated), folderName(session.cwd))),
    ),
  );
  return h("li", {}, link);
}

/** @param {Summary} session */
export function fullRow(session) {
  const { id, updated, usage, hit, held, last_turn } = session;
  const [[word, tone], { files = [], error }] = [outcomeOf(session), remainsOf(session)];
  const remark = hit && hit.kind !== "title" ? hit.snippet : worded(held?.message ?? error ?? "");
  return h(
    "li",
    {},
    h("span", { class: `dot ${tone}` }),
    h(
      "div",
      { class: "name" },
      h("a", { href: links.session(id) }, titleOf(session)),
      h(
        "small",
        {},
        h("span", { class: tone === "busy" ? "" : tone }, word),
        ` · ${dotted(placeOf(session), spent(usage))}`,
      ),
      remark && h("small", {}, visible(remark)),
    ),
    files.length > 0 && h("a", { class: "chip", href: links.review(id, last_turn?.id) }, changeCount(files)),
    h("time", { datetime: updated, title: localTime(updated) }, ago(updated)),
  );
}
