// The server's voices: listing, saving and deleting.

import { call, callJson, postForm } from "./api.js";
import { RATE, wavFile } from "./audio.js";
import { chosenClip, LONGEST_CLIP_SECONDS } from "./clip.js";
import { $, action, clearErrors, setText } from "./dom.js";
import { fillForm, oneLine, readForm } from "./form.js";
import { state, watch } from "./state.js";

const ROUTE = "v1/audio/voices";
const GROUPS = { saved: "Saved", model: "With the model", stock: "Stock" };
const VOICE_TAG = /\[ ?voice ?[:=]/i;

let offered = null; // the take that the dialog saves

const nameKey = (name) => name.trim().normalize().toLowerCase();

export function setUpVoices() {
  $("delete").onclick = action("voice-error", remove);
  $("list-again").onclick = listVoices;
  $("cancel-speaker").onclick = () => $("speaker-dialog").close();
  saveOnSubmit($("keep"), "keep-error", () => (readForm().source === "design" ? designedVoice() : clonedVoice()));
  saveOnSubmit($("keep-speaker"), "speaker-error", () => speakerOf(offered));
  document.addEventListener("input", show);
  watch(show);
  return listVoices();
}

export function offerToSave(take) {
  offered = take;
  clearErrors();
  setText($("speaker-title"), `Save the speaker of take ${take.record.number}`);
  $("speaker-dialog").showModal();
}

function show() {
  $("delete").disabled = $("voice").selectedOptions[0]?.parentElement.label !== GROUPS.saved;
  const take = designedTake();
  const saving = take ? `Saving keeps the one of take ${take.record.number}.` : "Speak, and save one that you like.";
  setText($("design-hint"), `Each take is a new speaker. ${saving}`);
}

async function listVoices() {
  try {
    const { voices } = await callJson(ROUTE);
    const { voice } = readForm();
    $("voice").length = 2; // Default and random stay.
    $("voice").querySelectorAll("optgroup").forEach((group) => group.remove());
    for (const [kind, label] of Object.entries(GROUPS)) {
      const group = Object.assign(document.createElement("optgroup"), { label });
      group.append(...voices.filter((each) => each.kind === kind).map(({ id }) => new Option(id, id)));
      if (group.children.length) $("voice").append(group);
    }
    fillForm({ voice });
    setText($("list-error"), "");
  } catch (error) {
    setText($("list-error"), `The voices could not be listed: ${error.message}`);
  }
  $("list-again").hidden = $("list-error").hidden;
}

// The take of the present description that was heard last.
function designedTake() {
  const wanted = nameKey(oneLine($("description").value));
  const fits = (take) => take.record.form.source === "design" && nameKey(take.voiceName) === wanted;
  const heard = state.takes.filter((take) => take.record.seconds && fits(take));
  return heard.sort((a, b) => b.record.heardAt - a.record.heardAt)[0];
}

// The next three give a voice's `fields`, with any `note` for the user.

function designedVoice() {
  const take = designedTake();
  // A description alone would be saved as some other speaker who fits it.
  if (!take) throw new Error("speak with this description first, so that the speaker you hear is the one saved");
  return speakerOf(take);
}

async function speakerOf(take) {
  const { form, number } = take.record;
  if (VOICE_TAG.test(form.text)) throw new Error(`take ${number} switches voices, so it has no one speaker to save`);
  await take.load();
  const clip = wavFile(take.audio.samples(0, LONGEST_CLIP_SECONDS * RATE));
  const pace = Number(form.speed) === 1 ? "" : `, as heard at ${form.speed}×`;
  const description = form.source === "design" ? form.description : "";
  return { fields: { audio_sample: clip, description }, note: `It is the speaker of take ${number}${pace}.` };
}

async function clonedVoice() {
  return { fields: { audio_sample: (await chosenClip()).blob, transcript: $("transcript").value } };
}

function saveOnSubmit(form, place, voice) {
  const [name, button] = form.elements;
  form.onsubmit = action(place, async () => {
    button.disabled = true; // which stops Enter too
    try {
      const { fields, note } = await voice();
      const saved = await save({ name: name.value, ...fields });
      if (!saved) return;
      name.value = "";
      $("speaker-dialog").close();
      fillForm({ source: "choose", voice: saved.id });
      setText($("saved"), [`Saved “${saved.id}”.`, note, ...saved.notes].filter(Boolean).join(" "));
      await listVoices();
    } finally {
      button.disabled = false;
    }
  });
}

// The saved voice, or null if the user would not replace one of that name.
async function save(fields) {
  if (!fields.name.trim()) throw new Error("give the voice a name first");
  const old = (await callJson(ROUTE)).voices.find(({ id }) => nameKey(id) === nameKey(fields.name));
  const builtIn = old && old.kind !== "saved";
  if (builtIn && !confirm(`“${old.id}” is a built-in voice. Replace it? It comes back if you delete yours.`)) return null;
  try {
    return await postForm(ROUTE, fields);
  } catch (error) {
    if (error.code !== "voice_exists") throw error;
    if (!confirm(`There is already a voice named “${old?.id ?? fields.name}”. Replace it?`)) return null;
    return postForm(`${ROUTE}?replace=true`, fields);
  }
}

async function remove() {
  const name = $("voice").value;
  if (!confirm(`Delete the voice “${name}” from the server?`)) return;
  await call(`${ROUTE}/${encodeURIComponent(name)}`, { method: "DELETE" });
  fillForm({ voice: "" });
  setText($("saved"), "");
  await listVoices();
}
