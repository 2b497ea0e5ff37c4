// Asking for a take, and filling it from the server's events.

import { call, events } from "./api.js";
import { RATE } from "./audio.js";
import { chosenClip } from "./clip.js";
import { readForm, requestFields } from "./form.js";
import { beginTake, changed, endTake, state } from "./state.js";

const STORE_EVERY_MS = 1000;
const DELIVERY = { model: "vox8", response_format: "pcm_s16le", sample_rate: RATE, stream_format: "sse" };

export async function speak() {
  const form = readForm();
  const fields = { ...DELIVERY, ...requestFields(form) };
  const clip = form.source === "clone" ? await chosenClip() : null;
  if (clip) fields.reference_audio = await dataUrl(clip.blob);
  const { take, controller } = beginTake(form, clip?.name);
  const storing = setInterval(() => take.making && take.audio.length && take.store(), STORE_EVERY_MS);
  try {
    const init = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(fields) };
    await follow(await call("v1/audio/speech", { ...init, signal: controller.signal }), take);
  } finally {
    clearInterval(storing);
    endTake(take, "partial");
  }
}

async function follow(response, take) {
  const { record } = take;
  const header = (name) => response.headers.get(name) ?? "";
  record.seed = header("X-Seed");
  record.style = decodeURIComponent(header("X-Style"));
  record.notes = [header("X-Voice-Notes")];
  for await (const event of events(response)) {
    if (!take.making) return; // It was stopped.
    if (event.type === "error") throw new Error(`the audio broke off early: ${event.error.message}`);
    if (event.type === "speech.audio.delta") {
      const first = !take.audio.length;
      take.append(samplesOf(event.audio), event.progress);
      state.player.advance();
      if (first) changed();
    } else if (event.type === "speech.segment") {
      record.words.push(...event.words);
      record.estimated ||= event.estimated;
    } else if (event.type === "speech.audio.done") {
      Object.assign(record, { notes: event.notes, style: event.style });
      endTake(take, "whole");
    }
  }
  if (take.making) throw new Error("the audio broke off early: the connection was lost");
}

function samplesOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Int16Array(bytes.buffer);
}

function dataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error("the clip can no longer be read; choose it again"));
    reader.readAsDataURL(blob);
  });
}
