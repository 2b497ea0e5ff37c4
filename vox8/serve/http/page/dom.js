// Finding elements, and showing messages beside their causes.

export const $ = (id) => document.getElementById(id);

// Shows a text, or hides the element if there is none. An unchanged one is left alone, or screen readers repeat it.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
  element.hidden = !text;
}

// An error that belongs in the alert with the id `place`.
export const problem = (place, message) => Object.assign(new Error(message), { place });

export function showError(place, error) {
  const alert = $(error.place ?? place);
  setText(alert, error.message.replace(/^./, (first) => first.toUpperCase()));
  alert.scrollIntoView({ block: "nearest" });
}

export function clearErrors(within = document) {
  for (const alert of within.querySelectorAll(".error:not(.lasting)")) setText(alert, "");
}

// An event handler that clears the old errors, and shows its own in `place`.
export const action = (place, handler) => async (event) => {
  event?.preventDefault();
  clearErrors();
  try {
    await handler(event);
  } catch (error) {
    if (error.name !== "AbortError") showError(place, error);
  }
};
