// The speech card: sending the text, and following the audio as it comes.

import { call } from "./api.js";
import { drawWaveform, Player, RATE, Take } from "./take.js";
import { noteHeard, setUpVoices, voiceFields } from "./voice.js";

const $ = (id) => document.getElementById(id);
const FRAME_MS = 40;

const player = new Player();
let take = new Take();
let request = new AbortController();
let seed = "";
take.growing = false;

const guarded = (handler) => async (event) => {
  event?.preventDefault();
  $("error").hidden = true;
  try {
    await handler(event);
  } catch (error) {
    if (error.name === "AbortError") return;
    $("error").textContent = error.message.replace(/^./, (first) => first.toUpperCase());
    $("error").hidden = false;
    $("error").scrollIntoView({ block: "nearest" });
  }
};

async function speak() {
  stop();
  const { signal } = (request = new AbortController());
  const mine = new Take();
  player.play(mine);
  try {
    const fields = { model: "vox8", response_format: "wav", sample_rate: RATE, input: $("text").value };
    Object.assign(fields, { speed: $("speed").value, seed: $("seed").value || undefined }, await voiceFields());
    const started = performance.now();
    const headers = { "Content-Type": "application/json" };
    const response = await call("audio/speech", { method: "POST", headers, body: JSON.stringify(fields), signal });
    // The server sends its headers together with the first audio.
    $("first-audio").textContent = `${Math.round(performance.now() - started)} ms`;
    $("used-seed").textContent = seed = response.headers.get("X-Seed");
    take = mine;
    noteHeard(fields, take);
    const reader = response.body.getReader();
    const brokeOff = (error) => Promise.reject(signal.aborted ? error : new Error("the audio broke off early"));
    for (let piece; (piece = (await reader.read().catch(brokeOff)).value); ) {
      mine.append(piece);
      player.advance();
      const seconds = mine.length / RATE;
      $("length").textContent = `${seconds.toFixed(1)} s`;
      $("pace").textContent = `${((1000 * seconds) / (performance.now() - started)).toFixed(1)}×`;
    }
  } finally {
    mine.growing = false;
  }
}

function stop() {
  request.abort();
  player.stop();
  show();
}

function show() {
  $("stop").disabled = !player.playing;
  $("replay").disabled = $("download").disabled = !take.length;
  drawWaveform($("waveform"), take.peaks, take.length && (player.playing ? player.position / take.length : 1));
}

function download() {
  const link = document.createElement("a");
  Object.assign(link, { href: URL.createObjectURL(take.file()), download: `vox8-${seed}.wav` }).click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

async function showModel() {
  const [model] = (await (await call("models")).json()).data;
  $("running").textContent = [model.family, model.device, model.path, model.fallback_reason].filter(Boolean).join(" · ");
}

$("speech").onsubmit = guarded(speak);
$("stop").onclick = stop;
$("replay").onclick = () => player.play(take);
$("download").onclick = download;
$("waveform").onclick = ({ offsetX, target }) =>
  take.length && player.play(take, Math.floor((offsetX / target.clientWidth) * take.length));
$("speed").oninput = ({ target }) => ($("speed-shown").value = `${target.value}×`);
addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("speech").requestSubmit();
  if (event.key === "Escape") stop();
});
addEventListener("resize", show);
setInterval(() => {
  if (!player.playing) return;
  player.advance();
  show();
}, FRAME_MS);

show();
guarded(() => Promise.all([setUpVoices(guarded), showModel()]))();
