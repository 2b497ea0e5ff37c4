// One answer of the server: a WAV stream that can be played, drawn and saved while it grows.

export const RATE = 48000;
const HEADER_BYTES = 44;
const PEAK_SAMPLES = 240;
const LEAD_SECONDS = 0.05; // covers the time until the sound card takes the first buffer
const AHEAD_SECONDS = 3; // outlasts the slow timers of a hidden tab
const BUFFER_SECONDS = 1;

export class Take {
  #bytes = new Uint8Array(1 << 20);
  #size = 0;
  peaks = []; // 0 to 1, one for each PEAK_SAMPLES
  growing = true;

  get length() {
    return Math.max(0, Math.floor((this.#size - HEADER_BYTES) / 2));
  }

  append(piece) {
    if (this.#size + piece.length > this.#bytes.length) {
      const larger = new Uint8Array(2 * (this.#size + piece.length));
      larger.set(this.#bytes);
      this.#bytes = larger;
    }
    this.#bytes.set(piece, this.#size);
    this.#size += piece.length;
    for (let at = this.peaks.length * PEAK_SAMPLES; at + PEAK_SAMPLES <= this.length; at += PEAK_SAMPLES) {
      this.peaks.push(this.samples(at, at + PEAK_SAMPLES).reduce((peak, x) => Math.max(peak, Math.abs(x)), 0));
    }
  }

  samples(from, to) {
    return new Float32Array(new Int16Array(this.#bytes.buffer, HEADER_BYTES + 2 * from, to - from)).map((x) => x / 32768);
  }

  // The stream's header says "until the end". A file needs the true sizes.
  file(longestSeconds = Infinity) {
    const size = HEADER_BYTES + 2 * Math.min(this.length, longestSeconds * RATE);
    const header = new DataView(this.#bytes.buffer);
    header.setUint32(4, size - 8, true);
    header.setUint32(HEADER_BYTES - 4, size - HEADER_BYTES, true);
    return new Blob([this.#bytes.subarray(0, size)], { type: "audio/wav" });
  }
}

export class Player {
  #context = null;
  #sources = new Set();
  #take = null;
  #next = 0; // the first sample that is not scheduled yet
  #endTime = 0; // when the scheduled ones run out

  get playing() {
    return this.#take !== null;
  }

  get position() {
    return this.#next - Math.max(0, this.#endTime - this.#context.currentTime) * RATE;
  }

  // Browsers allow sound only after a click, so this is called from one.
  play(take, from = 0) {
    this.stop();
    this.#context ??= new AudioContext({ sampleRate: RATE });
    this.#context.resume();
    [this.#take, this.#next, this.#endTime] = [take, from, 0];
    this.advance();
  }

  advance() {
    const [take, context] = [this.#take, this.#context];
    if (!take) return;
    while (this.#next < take.length && this.#endTime < context.currentTime + AHEAD_SECONDS) {
      const samples = take.samples(this.#next, Math.min(take.length, this.#next + BUFFER_SECONDS * RATE));
      const buffer = new AudioBuffer({ length: samples.length, sampleRate: RATE });
      buffer.copyToChannel(samples, 0);
      const source = new AudioBufferSourceNode(context, { buffer });
      source.connect(context.destination);
      source.onended = () => this.#sources.delete(source);
      const ranDry = this.#endTime <= context.currentTime;
      // On a whole sample, or the joins between buffers click.
      const start = Math.round((ranDry ? context.currentTime + LEAD_SECONDS : this.#endTime) * RATE) / RATE;
      source.start(start);
      this.#sources.add(source);
      this.#next += samples.length;
      this.#endTime = start + buffer.duration;
    }
    if (!take.growing && this.#endTime <= context.currentTime) this.#take = null;
  }

  stop() {
    this.#sources.forEach((source) => source.stop());
    this.#sources.clear();
    this.#take = null;
  }
}

// `played` is the share of the take that is drawn in the strong colour.
export function drawWaveform(canvas, peaks, played) {
  const width = (canvas.width = canvas.clientWidth * devicePixelRatio);
  const height = (canvas.height = canvas.clientHeight * devicePixelRatio);
  const pen = canvas.getContext("2d");
  const style = getComputedStyle(canvas);
  const pitch = 4 * devicePixelRatio;
  const count = Math.floor(width / pitch);
  const bars = Array.from({ length: count }, (_, bar) => {
    const from = Math.floor((bar * peaks.length) / count);
    const to = Math.max(from + 1, Math.floor(((bar + 1) * peaks.length) / count));
    return Math.max(0, ...peaks.slice(from, to));
  });
  const scale = (0.9 * height) / Math.max(0.1, ...bars);
  bars.forEach((peak, bar) => {
    const size = Math.max(2 * devicePixelRatio, peak * scale);
    pen.fillStyle = style.getPropertyValue(bar < played * count ? "--accent" : "--wave");
    pen.fillRect(bar * pitch + pitch / 4, (height - size) / 2, pitch / 2, size);
  });
}
