// Calls to the server. Addresses are relative, so that the page works under a proxy's prefix.

const KEY_ADVICE = "the API key is missing or wrong: reload the page, and give it as the password";

// A refusal is thrown with its `status` and `code`.
export async function call(route, init) {
  // Without any user:key@ of the page's own address, which fetch refuses.
  const response = await fetch(new URL(route, location.origin + location.pathname), init).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("the server cannot be reached");
  });
  if (response.ok) return response;
  const { status } = response;
  const { message, code } = (await response.json().catch(() => null))?.error ?? {};
  const reason = status === 401 ? KEY_ADVICE : (message ?? `the server answered with error ${status}`);
  throw Object.assign(new Error(reason), { status, code });
}

export async function callJson(route, init) {
  return (await call(route, init)).json().catch(() => Promise.reject(new Error("the server's answer cannot be read")));
}

export function postForm(route, fields) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.set(name, value);
  return callJson(route, { method: "POST", body });
}

// The server-sent events of a response. They just end if the connection does.
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece; (piece = (await reader.read().catch(() => ({}))).value); ) {
    const lines = piece.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice("data: ".length));
  }
}
