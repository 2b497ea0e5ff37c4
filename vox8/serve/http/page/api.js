// Calls to the server. Addresses are relative, so that the page works under a proxy's prefix.

export async function call(route, init) {
  // Without any user:key@ of the page's own address, which fetch refuses.
  const response = await fetch(new URL(`v1/${route}`, location.origin + location.pathname), init).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("the server cannot be reached");
  });
  if (!response.ok) {
    const body = await response.json().catch(() => null);
    throw new Error(body?.error?.message ?? `the server answered ${response.status}`);
  }
  return response;
}
