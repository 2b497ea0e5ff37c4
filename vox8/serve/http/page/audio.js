// Mono PCM16 that can be played, drawn and saved while it grows.

export const RATE = 48000;
const HEADER_BYTES = 44;
const PEAK_SAMPLES = 240;

export class Pcm {
  #buffer = new Int16Array(0);
  length = 0;
  peaks = []; // 0 to 1, one for each PEAK_SAMPLES

  append(samples) {
    if (this.length + samples.length > this.#buffer.length) {
      const larger = new Int16Array(2 * this.length + samples.length);
      larger.set(this.#buffer);
      this.#buffer = larger;
    }
    this.#buffer.set(samples, this.length);
    this.length += samples.length;
    for (let at = this.peaks.length * PEAK_SAMPLES; at + PEAK_SAMPLES <= this.length; at += PEAK_SAMPLES) {
      this.peaks.push(this.samples(at, at + PEAK_SAMPLES).reduce((peak, x) => Math.max(peak, Math.abs(x)), 0) / 32768);
    }
  }

  samples(from = 0, to = Infinity) {
    return this.#buffer.subarray(from, Math.min(to, this.length));
  }
}

export function wavFile(samples) {
  const header = new DataView(new ArrayBuffer(HEADER_BYTES));
  const labels = { 0: "RIFF", 8: "WAVEfmt ", 36: "data" };
  const longs = { 4: HEADER_BYTES - 8 + samples.byteLength, 16: 16, 24: RATE, 28: 2 * RATE, 40: samples.byteLength };
  const shorts = { 20: 1, 22: 1, 32: 2, 34: 16 }; // PCM, one channel, bytes and bits a sample
  for (const [at, label] of Object.entries(labels)) new TextEncoder().encodeInto(label, new Uint8Array(header.buffer, +at));
  for (const [at, value] of Object.entries(longs)) header.setUint32(+at, value, true);
  for (const [at, value] of Object.entries(shorts)) header.setUint16(+at, value, true);
  return new Blob([header, samples], { type: "audio/wav" });
}
