// Plays a take without gaps, even while it grows.

import { RATE } from "./audio.js";

const LEAD_SECONDS = 0.05; // covers the time until the sound card takes the first buffer
const AHEAD_SECONDS = 3; // outlasts the slow timers of a hidden tab
const BUFFER_SECONDS = 1;
const LEAST_RESERVE_SECONDS = 0.25;
const MOST_RESERVE_SECONDS = 30;
const RESERVE_GROWTH = 4; // after each dropout, in case the estimates are wrong
const PACE_MARGIN = 0.85;

export class Player {
  state = "paused"; // or "buffering", or "playing"
  #context = null;
  #sources = new Set();
  #take = null;
  #next = 0; // the first sample that is not scheduled yet
  #endTime = 0; // when the scheduled ones run out
  #leastReserve = LEAST_RESERVE_SECONDS;

  // In samples.
  get position() {
    const unplayed = this.state === "playing" ? Math.max(0, this.#endTime - this.#context.currentTime) : 0;
    return Math.max(0, Math.round(this.#next - unplayed * RATE));
  }

  cue(take) {
    this.pause();
    [this.#take, this.#next, this.#leastReserve] = [take, 0, LEAST_RESERVE_SECONDS];
  }

  // Browsers allow sound only after a click, so this follows one.
  play() {
    this.#context ??= new AudioContext({ sampleRate: RATE });
    this.#context.resume();
    if (this.#next >= this.#take.audio.length && !this.#take.making) this.#next = 0;
    this.state = "buffering";
    this.advance();
  }

  pause() {
    [this.#next, this.#endTime, this.state] = [this.position, 0, "paused"];
    this.#sources.forEach((source) => source.stop());
    this.#sources.clear();
  }

  seek(sample) {
    const paused = this.state === "paused";
    this.pause();
    this.#next = Math.max(0, Math.min(Math.round(sample), this.#take.audio.length));
    if (!paused) this.state = "buffering";
    this.advance();
  }

  advance() {
    if (this.state === "playing" && this.#endTime <= this.#context.currentTime) {
      this.state = "buffering";
      this.#leastReserve *= RESERVE_GROWTH;
    }
    if (this.state === "buffering") {
      const reserve = (this.#take.audio.length - this.#next) / RATE;
      if (reserve > this.#reserveNeeded()) this.state = "playing";
      else if (!this.#take.making) this.state = "paused";
    }
    while (this.state === "playing" && this.#next < this.#take.audio.length) {
      if (this.#endTime > this.#context.currentTime + AHEAD_SECONDS) break;
      this.#schedule(this.#take.audio.samples(this.#next, this.#next + BUFFER_SECONDS * RATE));
    }
  }

  // The seconds of audio to have in hand so that the rest, at the server's pace, comes in time.
  #reserveNeeded() {
    const take = this.#take;
    if (!take.expectsAudio || !take.audio.length) return 0;
    const shortfall = take.secondsToCome * (1 / (PACE_MARGIN * take.currentPace) - 1);
    return Math.min(MOST_RESERVE_SECONDS, Math.max(this.#leastReserve, shortfall));
  }

  #schedule(samples) {
    const context = this.#context;
    const buffer = new AudioBuffer({ length: samples.length, sampleRate: RATE });
    buffer.copyToChannel(new Float32Array(samples).map((x) => x / 32768), 0);
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(context.destination);
    source.onended = () => this.#sources.delete(source);
    const silent = this.#endTime <= context.currentTime;
    // On a whole sample, or the joins between buffers click.
    const start = Math.round((silent ? context.currentTime + LEAD_SECONDS : this.#endTime) * RATE) / RATE;
    source.start(start);
    this.#sources.add(source);
    this.#next += samples.length;
    this.#endTime = start + buffer.duration;
  }
}
