// The view of the current take: its progress, waveform, time and text.

import { RATE } from "./audio.js";
import { $, action, setText } from "./dom.js";
import { download, downloadLabel } from "./download.js";
import { isPlaying, seek, state, stop, toggle, watch } from "./state.js";
import { drawWaveform } from "./waveform.js";

const SEEK_SECONDS = { ArrowLeft: -2, ArrowDown: -2, ArrowRight: 2, ArrowUp: 2, PageDown: -20, PageUp: 20, Home: -1e9, End: 1e9 };
const LINGER_SECONDS = 0.3; // A word stays lit over a short gap.

let written = {}; // the take and the word that the text shows

const clock = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

export function setUpCurrent() {
  $("stop").onclick = stop;
  $("play").onclick = action("error", () => toggle(state.current));
  $("download").onclick = action("error", () => download(state.current));
  $("waveform").onclick = ({ offsetX, target }) => seek((offsetX / target.clientWidth) * state.current?.audio.length);
  $("waveform").onkeydown = (event) => {
    if (event.key === " ") $("play").click();
    else if (event.key in SEEK_SECONDS && !event.altKey) seek(state.player.position + SEEK_SECONDS[event.key] * RATE);
    else return;
    event.preventDefault();
  };
  addEventListener("resize", showCurrent);
  watch(showCurrent);
}

export function showCurrent() {
  const { current: take, player, request } = state;
  const { seconds = 0, seed, firstAudioMs, pace } = take?.record ?? {};
  const position = player.position / RATE;
  $("stop").disabled = !request && !isPlaying(take);
  $("play").disabled = !take;
  $("download").disabled = !seconds;
  setText($("play"), isPlaying(take) ? "Pause" : "Play");
  setText($("download"), downloadLabel(take));
  setText($("status"), status());
  setText($("notes"), take ? notes(take.record) : "");
  setText($("time"), `${clock(position)} / ${clock(seconds)}`);
  setText($("first-audio"), seconds ? `${Math.round(firstAudioMs)} ms` : "–");
  setText($("pace"), seconds ? `${pace.toFixed(1)}×` : "–");
  setText($("used-seed"), seed || "–");
  const slider = { ariaValueNow: position.toFixed(1), ariaValueMax: seconds.toFixed(1), ariaValueText: clock(position) };
  drawWaveform(Object.assign($("waveform"), slider), take?.audio.peaks ?? [], seconds && position / seconds);
  showProgress(request?.take);
  showWords(take, position);
}

function status() {
  const { current, player, request } = state;
  const take = request?.take ?? current;
  if (!take) return "Ready.";
  const { number, seconds, status } = take.record;
  if (status === "whole") return `Take ${number} is done.`;
  if (status === "partial") return `Take ${number} is partial: it ended before the text did.`;
  if (!seconds) return `Take ${number}: waiting for the first audio…`;
  if (!take.expectsAudio) return `Take ${number}: ${take.record.form.timestamps ? "timing the words" : "finishing"}…`;
  const starved = take === current && player.state === "buffering" && take.currentPace < 1;
  return starved ? "Buffering, because the server is slower than real time…" : `Take ${number}: making the audio…`;
}

function notes({ style, notes, estimated }) {
  const styleNote = style && `“${style}” was taken as a style, and is not spoken.`;
  return [styleNote, ...notes, estimated && "The words' times are estimates."].filter(Boolean).join(" ");
}

function showProgress(take) {
  const { seconds } = take?.record ?? {};
  $("progress").hidden = !take;
  if (seconds) $("progress").value = seconds / (seconds + take.secondsToCome);
  else $("progress").removeAttribute("value");
}

function showWords(take, position) {
  const word = position ? take?.record.words.findLast(({ start }) => start <= position) : undefined;
  const spoken = word && position < word.end + LINGER_SECONDS && position < take.record.seconds ? word : undefined;
  if (take === written.take && spoken === written.spoken) return;
  written = { take, spoken };
  const box = $("words");
  box.hidden = !take?.record.form.timestamps;
  if (box.hidden || !spoken) return box.replaceChildren(take?.record.form.text ?? "");
  const characters = [...take.record.form.text]; // The server counts code points.
  const part = (from, to) => characters.slice(from, to).join("");
  const mark = Object.assign(document.createElement("mark"), { textContent: part(spoken.text_start, spoken.text_end) });
  box.replaceChildren(part(0, spoken.text_start), mark, part(spoken.text_end));
  box.scrollTop = mark.offsetTop - box.clientHeight / 3;
}
