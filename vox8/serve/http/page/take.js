// One answer of the server: what was asked, what came, and whether that is all of it.

import { Pcm, RATE } from "./audio.js";
import { oneLine } from "./form.js";
import { eraseTake, loadAudio, storeTake } from "./storage.js";

const CHARACTERS_A_SECOND = 13;
const SYLLABIC = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}]/gu; // each takes as long as three letters

export class Take {
  audio = new Pcm(); // That of an earlier visit's take is empty until `load`.
  #loading = Promise.resolve();
  #stored = 0; // samples
  #storing = Promise.resolve();
  #textDone = 0; // the share of the text that is finished
  #expectedSeconds = 0;
  #askedAt = performance.now();
  #firstSeconds = 0; // of audio, in the first piece

  // The record is all that is stored beside the audio. Its status is "making", and then "whole" or "partial".
  constructor(record) {
    this.record = record;
  }

  static begin(number, form, clipName) {
    const facts = { seed: "", style: "", notes: [], words: [], estimated: false, seconds: 0, heardAt: 0 };
    const take = new Take({ number, form, clipName, status: "making", ...facts });
    take.#expectedSeconds = form.text.replace(SYLLABIC, "xxx").length / CHARACTERS_A_SECOND / form.speed;
    return take;
  }

  static restore(record) {
    const take = new Take({ ...record, status: record.status === "whole" ? "whole" : "partial" });
    take.#loading = null;
    return take;
  }

  load() {
    return (this.#loading ??= loadAudio(this.record.number).then((pieces) => {
      if (!pieces?.length) throw new Error("this take's audio is no longer in the browser's storage");
      pieces.forEach((piece) => this.audio.append(piece));
      this.#stored = this.audio.length;
    }));
  }

  // Adds the new audio to the browser's storage. Calls take turns, so that no sample is stored twice.
  store() {
    return (this.#storing = this.#storing.then(async () => {
      const [start, samples] = [this.#stored, this.audio.samples(this.#stored).slice()];
      if ((await storeTake({ ...this.record }, start, samples)) !== null) this.#stored = start + samples.length;
    }));
  }

  erase() {
    return (this.#storing = this.#storing.then(() => eraseTake(this.record.number)));
  }

  append(samples, textDone) {
    const { record } = this;
    const elapsed = performance.now() - this.#askedAt;
    this.audio.append(samples);
    record.seconds = this.audio.length / RATE;
    record.pace = (1000 * record.seconds) / elapsed;
    record.firstAudioMs ??= elapsed;
    this.#firstSeconds ||= record.seconds;
    if (textDone > this.#textDone) [this.#textDone, this.#expectedSeconds] = [textDone, record.seconds / textDone];
  }

  get making() {
    return this.record.status === "making";
  }

  // Word times may still follow the last audio.
  get expectsAudio() {
    return this.making && this.#textDone < 1;
  }

  // An estimate, since the server counts only finished segments.
  get secondsToCome() {
    const { seconds } = this.record;
    return this.expectsAudio ? Math.max(this.#expectedSeconds - seconds, seconds / 10) : 0;
  }

  // Seconds of audio made in a second. A long wait for the first audio does not count against it.
  get currentPace() {
    const { seconds, firstAudioMs } = this.record;
    const elapsed = performance.now() - this.#askedAt;
    return 1000 * Math.max(seconds / elapsed, (seconds - this.#firstSeconds) / Math.max(1, elapsed - firstAudioMs));
  }

  get voiceName() {
    const { form, clipName } = this.record;
    return { choose: form.voice || "default", design: oneLine(form.description), clone: clipName }[form.source];
  }

  fileName(extension) {
    const { number, form, seed, status } = this.record;
    const slug = (text) => [...(text.toLowerCase().match(/[\p{L}\p{M}\p{N}]+/gu) ?? []).slice(0, 4).join("-")].slice(0, 24);
    const parts = ["vox8", number, slug(this.voiceName).join(""), slug(form.text).join(""), `seed-${seed}`];
    return `${[...parts, status !== "whole" && "partial"].filter(Boolean).join("-")}.${extension}`;
  }
}
