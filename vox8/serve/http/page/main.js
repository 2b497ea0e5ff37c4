// Starts the page. `state.js` holds what it knows, and `current.js` and `history.js` show that.

import { callJson } from "./api.js";
import { setUpClip, stopRecording } from "./clip.js";
import { setUpCurrent, showCurrent } from "./current.js";
import { $, action, clearErrors, showError } from "./dom.js";
import { setUpForm } from "./form.js";
import { setUpHistory } from "./history.js";
import { speak } from "./speech.js";
import { changed, restoreTakes, state, stop } from "./state.js";
import { setUpVoices } from "./voices.js";

const FRAME_MS = 50;

async function showModel() {
  const [model] = (await callJson("v1/models")).data;
  $("running").textContent = [model.family, model.device, model.path, model.fallback_reason].filter(Boolean).join(" · ");
}

function tick() {
  const { player, request } = state;
  if (player.state === "paused") return request && showCurrent();
  player.advance();
  return player.state === "paused" ? changed() : showCurrent();
}

// The second click of a double-click would undo or repeat the first, or hit what has moved under the pointer.
function dropSecondClick(event) {
  if (event.detail < 2 || !event.target.matches("button:not(.play)")) return;
  event.preventDefault();
  event.stopPropagation();
}

setUpForm();
setUpCurrent();
setUpHistory();
setUpClip();
setUpVoices();
showModel().catch(() => {}); // The list of voices reports a server that fails.
const restored = restoreTakes().catch((error) => showError("history-error", error));

$("speech").onsubmit = action("error", () => restored.then(speak));
addEventListener("click", dropSecondClick, { capture: true });
addEventListener("input", ({ target }) => clearErrors(target.closest("div, form, section")));
addEventListener("keydown", (event) => {
  if ($("speaker-dialog").open || event.isComposing) return;
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat) $("speech").requestSubmit();
  if (event.key === "Escape") [stop, stopRecording].forEach((end) => end());
});
addEventListener("pagehide", stop);
setInterval(tick, FRAME_MS);
changed();
