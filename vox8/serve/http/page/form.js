// The fields that the user fills in. Those marked `data-kept` outlast a reload.

import { $, problem } from "./dom.js";
import { recall, remember } from "./storage.js";

const SEED_LIMIT = 2n ** 63n;

const keptFields = () => [...document.querySelectorAll("[data-kept]")];
const property = (field) => (field.type === "checkbox" ? "checked" : "value");

export const oneLine = (text) => text.trim().replace(/\s+/g, " ");

export function readForm() {
  const form = Object.fromEntries(keptFields().map((field) => [field.id, field[property(field)]]));
  return { ...form, source: document.querySelector("[name=source]:checked").value };
}

export function fillForm({ source, ...values }) {
  // Even a voice that is not listed stays chosen, so that no other speaks in its place.
  if (values.voice && ![...$("voice").options].some(({ value }) => value === values.voice)) {
    $("voice").append(new Option(values.voice, values.voice));
  }
  for (const field of keptFields()) if (field.id in values) field[property(field)] = values[field.id];
  for (const tab of document.getElementsByName("source")) if (tab.value === source) tab.checked = true;
  document.dispatchEvent(new Event("input"));
}

export function setUpForm() {
  document.addEventListener("input", () => {
    const form = readForm();
    remember("form", form);
    $("speed-shown").value = `${form.speed}×`;
    for (const part of document.querySelectorAll("[data-for]")) part.hidden = !part.dataset.for.includes(form.source);
  });
  fillForm(recall("form") ?? {});
}

// A seed stays a string, as a number would lose the last digits of a long one.
function checkedSeed(typed) {
  const seed = typed.normalize("NFKC").trim();
  if (/^\d*$/.test(seed) && BigInt(seed) < SEED_LIMIT) return seed || undefined;
  throw problem("seed-error", "a seed is a whole number, such as 42, of up to 18 digits; leave it empty for a new one");
}

// The fields of a speech request, but for a clip.
export function requestFields(form) {
  if (!form.text.trim()) throw new Error("type some text first");
  if (form.source === "design" && !form.description.trim()) throw problem("design-error", "describe the speaker first");
  const speaker = {
    choose: { voice: form.voice, instructions: form.delivery },
    design: { voice: "random", instructions: form.description },
    clone: { ref_text: form.transcript, instructions: form.delivery },
  }[form.source];
  const timestamps = form.timestamps ? "word" : undefined;
  return { input: form.text, speed: form.speed, seed: checkedSeed(form.seed), timestamps, ...speaker };
}
