// Draws a take's peaks as bars.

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
