// The clip to clone: uploading, recording and checking it.

import { postForm } from "./api.js";
import { $, action, problem, setText } from "./dom.js";
import { record } from "./recorder.js";
import { pause } from "./state.js";
import { loadClip, storeClip } from "./storage.js";

export const LONGEST_CLIP_SECONDS = 30;
const LARGEST_CLIP_MIB = 50;

let clip = null; // { blob, name }
let arriving = null; // the promise of the clip that is being recorded or checked, which supersedes any before it
let recording = null; // its AbortController

// Ends any recording and waits for it, so that an earlier clip is never used in its place.
export async function chosenClip() {
  stopRecording();
  await arriving;
  if (!clip) throw problem("clip-error", "upload or record a clip first");
  return clip;
}

export function stopRecording() {
  recording?.abort();
  recording = null;
  showRecordButton("Record");
}

export async function setUpClip() {
  $("choose-file").onclick = () => $("file").click();
  $("file").onchange = action("clip-error", upload);
  $("record").onclick = action("clip-error", () => (recording ? stopRecording() : receive(recordClip())));
  $("transcript").onchange = refreshNotes;
  document.addEventListener("input", () => $("record").offsetParent || stopRecording());
  document.addEventListener("visibilitychange", () => document.hidden && stopRecording());
  const stored = await loadClip();
  if (stored && !clip) show(stored);
  refreshNotes();
}

function showRecordButton(label) {
  Object.assign($("record"), { textContent: label, className: recording ? "recording" : "" });
}

function upload() {
  const [file] = $("file").files;
  $("file").value = ""; // or choosing the same file again would not count as a change
  if (!file) return;
  stopRecording();
  return receive(readFile(file));
}

// A copy, which lasts even if the file is moved.
async function readFile(file) {
  const refusal = (reason) => new Error(`“${file.name}” ${reason}`);
  if (file.size > LARGEST_CLIP_MIB * 2 ** 20) throw refusal(`is larger than ${LARGEST_CLIP_MIB} MiB; cut it shorter`);
  const bytes = await file.arrayBuffer().catch(() => Promise.reject(refusal("cannot be read")));
  return { blob: new Blob([bytes], { type: file.type }), name: file.name };
}

async function recordClip() {
  const mine = (recording = new AbortController());
  const stopMine = () => recording === mine && stopRecording();
  pause();
  showRecordButton("Cancel");
  try {
    const blob = await record(mine.signal, () => {
      showRecordButton("Stop recording");
      setTimeout(stopMine, 1000 * LONGEST_CLIP_SECONDS);
    });
    if (!blob) throw new DOMException("cancelled", "AbortError");
    return { blob, name: "Your recording" };
  } finally {
    stopMine();
  }
}

async function receive(candidate) {
  const mine = (arriving = (async () => {
    const next = await candidate;
    const notes = await check(next);
    if (arriving !== mine) return;
    if (clip && $("transcript").value.trim()) notes.push("Check that the transcript is this clip's.");
    show(next, notes);
    storeClip(next);
  })().catch((error) => Promise.reject(Object.assign(error, { place: "clip-error" }))));
  try {
    await mine;
  } finally {
    if (arriving === mine) arriving = null;
  }
}

// The server's notes on a clip. Only its verdict refuses one: a failed connection must not cost a recording.
async function check({ blob, name }) {
  try {
    return (await postForm("page/check-clip", { clip: blob, transcript: $("transcript").value })).notes;
  } catch (error) {
    if ([400, 413].includes(error.status)) throw new Error(`“${name}” cannot be used: ${error.message}`);
    return [`The clip has not been checked, because ${error.message}.`];
  }
}

async function refreshNotes() {
  const checked = clip;
  const notes = checked ? await check(checked).catch((error) => [error.message]) : [];
  if (checked === clip) setText($("clip-notes"), notes.join(" "));
}

function show(next, notes = []) {
  clip = next;
  URL.revokeObjectURL($("clip").src);
  Object.assign($("clip"), { src: URL.createObjectURL(clip.blob), hidden: false });
  setText($("clip-name"), clip.name);
  setText($("clip-notes"), notes.join(" "));
}
