// The view of all takes, newest first.

import { $, action, setText } from "./dom.js";
import { download, downloadLabel } from "./download.js";
import { fillForm } from "./form.js";
import { isPlaying, remove, state, toggle, watch } from "./state.js";
import { offerToSave } from "./voices.js";

const SHOWN_CHARACTERS = 400;
const STATUS_LABELS = { making: "being made", partial: "partial" };

const rows = new Map(); // by take. They are kept and updated, so that a button keeps the focus.

export function setUpHistory() {
  $("clear").onclick = action("history-error", () => {
    if (confirm("Remove every take from this browser?")) return Promise.all(state.takes.toReversed().map(remove));
  });
  watch(showHistory);
}

function showHistory() {
  $("history").hidden = !state.takes.length;
  const takes = new Set(state.takes);
  for (const [take, row] of rows) if (!takes.has(take) && rows.delete(take)) row.remove();
  for (const take of state.takes.toReversed()) {
    if (!rows.has(take)) $("takes").prepend(rows.set(take, newRow(take)).get(take));
    update(rows.get(take), take);
  }
}

function newRow(take) {
  const row = $("take").content.firstElementChild.cloneNode(true);
  const { number, form } = take.record;
  const handlers = {
    play: toggle,
    download,
    save: offerToSave,
    reuse,
    remove: () => confirm(`Remove take ${number}?`) && remove(take),
  };
  for (const [name, handler] of Object.entries(handlers)) {
    row.querySelector(`.${name}`).onclick = action("history-error", () => handler(take));
  }
  row.ariaLabel = `Take ${number}`;
  setText(row.querySelector(".number"), `${number}`);
  setText(row.querySelector(".text"), form.text.slice(0, SHOWN_CHARACTERS));
  return row;
}

function update(row, take) {
  const { form, seed, seconds, status } = take.record;
  const facts = [
    take.voiceName,
    form.source !== "design" && form.delivery,
    Number(form.speed) !== 1 && `${form.speed}×`,
    seed && `seed ${seed}`,
    !take.making && `${seconds.toFixed(1)} s`,
    STATUS_LABELS[status],
  ];
  row.ariaCurrent = take === state.current;
  setText(row.querySelector(".facts"), facts.filter(Boolean).join(" · "));
  setText(row.querySelector(".play"), isPlaying(take) ? "Pause" : "Play");
  setText(row.querySelector(".download"), downloadLabel(take));
  for (const button of row.querySelectorAll(".download, .save, .reuse")) button.disabled = !seconds;
}

// Puts a take's text, voice and seed back in the form. A clip is not kept with a take, so the present one stays.
function reuse({ record }) {
  const { text, source, voice, description, delivery, speed } = record.form;
  const typed = $("text").value;
  const unspoken = typed.trim() && !state.takes.some((take) => take.record.form.text === typed);
  if (unspoken && !confirm("Replace the text that you have typed?")) return;
  const speaker = { choose: { voice, delivery }, design: { description }, clone: { delivery } }[source];
  fillForm({ text, source, speed, seed: record.seed, ...speaker });
  $("text").focus();
}
