// The voice card: choosing, designing, cloning, saving and deleting.

import { call } from "./api.js";

const $ = (id) => document.getElementById(id);
const GROUPS = { saved: "Saved", model: "With the model", stock: "Stock" };
const LONGEST_CLIP_SECONDS = 30;

let clip = null;
let recorder = null;
let lastHeard = null;

const source = () => document.querySelector("[name=source]:checked").value;

// The request's fields for the voice as it is set now.
export async function voiceFields() {
  const instructions = $("delivery").value || undefined;
  if (source() === "choose") return { voice: $("voice").value || undefined, instructions };
  if (source() === "design") return { voice: "random", instructions: description() };
  return { reference_audio: await dataUrl(chosenClip()), ref_text: $("transcript").value, instructions };
}

export function noteHeard(fields, take) {
  lastHeard = { fields, take };
}

// `guarded` wraps a handler so that its errors are shown.
export function setUpVoices(guarded) {
  $("source").onchange = showSource;
  $("voice").onchange = allowDelete;
  $("choose-file").onclick = () => $("file").click();
  $("file").onchange = ({ target: { files } }) => files.length && useClip(files[0], files[0].name);
  $("record").onclick = guarded(() => (recorder ? recorder.stop() : record()));
  $("keep").onsubmit = guarded(save);
  $("delete").onclick = guarded(remove);
  showSource();
  return listVoices("");
}

function description() {
  if (!$("description").value.trim()) throw new Error("describe the speaker first");
  return $("description").value;
}

function chosenClip() {
  if (!clip) throw new Error("upload or record a clip first");
  return clip;
}

function dataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}

function showSource() {
  for (const part of document.querySelectorAll("[data-for]")) part.hidden = !part.dataset.for.includes(source());
}

function allowDelete() {
  $("delete").disabled = $("voice").selectedOptions[0]?.parentElement.label !== GROUPS.saved;
}

async function listVoices(selected) {
  const { voices } = await (await call("audio/voices")).json();
  $("voice").replaceChildren(new Option("Default", ""), new Option("A new speaker each time", "random"));
  for (const [kind, label] of Object.entries(GROUPS)) {
    const group = Object.assign(document.createElement("optgroup"), { label });
    group.append(...voices.filter((voice) => voice.kind === kind).map(({ id }) => new Option(id, id)));
    if (group.children.length) $("voice").append(group);
  }
  $("voice").value = selected;
  allowDelete();
}

function useClip(blob, name) {
  clip = blob;
  URL.revokeObjectURL($("clip").src);
  Object.assign($("clip"), { src: URL.createObjectURL(blob), hidden: false });
  $("clip-name").textContent = name;
  $("transcript").value = ""; // Another clip's words would spoil this one.
}

async function record() {
  if (!navigator.mediaDevices) throw new Error("browsers allow recording only on localhost or over HTTPS");
  const microphone = await navigator.mediaDevices.getUserMedia({ audio: true });
  recorder = new MediaRecorder(microphone);
  const limit = setTimeout(() => recorder.stop(), 1000 * LONGEST_CLIP_SECONDS);
  recorder.ondataavailable = ({ data }) => useClip(data, "Your recording");
  recorder.onstop = () => {
    clearTimeout(limit);
    microphone.getTracks().forEach((track) => track.stop());
    recorder = null;
    Object.assign($("record"), { textContent: "Record", className: "" });
  };
  recorder.start();
  Object.assign($("record"), { textContent: "Stop recording", className: "recording" });
}

async function save() {
  const body = new FormData();
  body.set("name", $("name").value);
  if (source() === "design") {
    body.set("description", description());
    // A description alone would be saved as some other speaker who fits it.
    const { fields, take } = lastHeard ?? {};
    if (fields?.voice === "random" && fields.instructions === description()) {
      body.set("audio_sample", take.file(LONGEST_CLIP_SECONDS));
    }
  } else {
    body.set("audio_sample", chosenClip());
    body.set("transcript", $("transcript").value);
  }
  const saved = await (await call("audio/voices", { method: "POST", body })).json();
  await listVoices(saved.id);
  $("name").value = "";
  document.querySelector("[name=source][value=choose]").checked = true;
  showSource();
}

async function remove() {
  const name = $("voice").value;
  if (!confirm(`Delete the voice "${name}" from the server?`)) return;
  await call(`audio/voices/${encodeURIComponent(name)}`, { method: "DELETE" });
  await listVoices("");
}
