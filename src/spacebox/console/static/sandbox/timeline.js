// All that has happened to a sandbox: its operations, who did what to it, and what it asked for.

import { items } from "../api.js";
import { h } from "../dom.js";
import { at, capital, milliseconds, words } from "../format.js";
import { liveList } from "../live.js";
import { subjectOf } from "../pages/approvals.js";
import { actorOf, detailsOf } from "../pages/audit.js";
import { badge, card, empty, mono, muted } from "../widgets.js";

function moments([operations, deeds, approvals]) {
  const byOperation = new Map(deeds.map((each) => [each.details.operation_id, each]));
  const ofOperation = (each) => {
    const deed = byOperation.get(each.id);
    const length = each.completed_at && milliseconds(new Date(each.completed_at) - new Date(each.created_at));
    const title = [
      capital(words(each.kind.replace("_sandbox", ""))),
      " ",
      badge(each.state),
      " ",
      muted(length),
    ];
    return {
      time: each.created_at,
      title,
      who: deed && actorOf(deed),
      more: each.terminal_error?.message ?? (deed && detailsOf(deed)),
    };
  };
  const ofDeed = (each) => ({
    time: each.time,
    title: [capital(words(each.action)), " ", each.status && badge("failed")],
    who: actorOf(each),
    more: detailsOf(each),
  });
  const ofApproval = (each) => ({
    time: each.created_at,
    title: ["Asked for approval ", badge(each.state)],
    more: mono(subjectOf(each)),
  });
  const known = new Set(operations.map((each) => each.id));
  const all = [
    ...operations.map(ofOperation),
    ...deeds.filter((each) => !known.has(each.details.operation_id)).map(ofDeed),
    ...approvals.map(ofApproval),
  ];
  return all.sort((a, b) => new Date(b.time) - new Date(a.time));
}

export function timeline(signal, box) {
  async function load(most) {
    const pages = await Promise.all(
      ["operations", "audit-events", "approvals"].map((name) =>
        items(`/v1/${name}`, { sandbox_id: box.id }, most),
      ),
    );
    return { data: pages.map((each) => each.data), more: pages.some((each) => each.more) };
  }
  const entry = ({ time, title, who, more }) =>
    h("li", muted(at(time)), h("div", h("div.title", h("strong", title), who && muted(who)), more));
  const render = (lists) =>
    card(
      null,
      lists.flat().length ? h("ol.timeline", moments(lists).map(entry)) : empty("Nothing on record"),
    );
  return liveList(signal, load, render);
}
