// Handing a take over as a file.

import { call } from "./api.js";
import { wavFile } from "./audio.js";
import { readForm } from "./form.js";

export const downloadLabel = (take) => (take?.record.seconds && take.record.status !== "whole" ? "Download part" : "Download");

export async function download(take) {
  await take.load();
  const { format } = readForm();
  // Both at one moment, so that a take which ends during the encoding is still named as partial.
  const [name, samples] = [take.fileName(format), take.audio.samples()];
  const href = URL.createObjectURL(format === "wav" ? wavFile(samples) : await encoded(samples, format));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function encoded(samples, format) {
  try {
    return await (await call(`page/encode/${format}`, { method: "POST", body: new Blob([samples]) })).blob();
  } catch (error) {
    throw new Error(`the take could not be encoded as ${format}, because ${error.message}; WAV needs no server`);
  }
}
