// What the browser keeps between visits: small values in Web Storage, and the takes and the clip in IndexedDB.

import { $, setText } from "./dom.js";

const VERSION = 1;
const STORES = ["takes", "audio", "clip"]; // by take number; by [take number, first sample]; one entry

const key = (name) => `vox8.${VERSION}.${name}`;
const audioOf = (number) => IDBKeyRange.bound([number, 0], [number, Infinity]);

// The page works without storage, but says so.
function warn() {
  setText($("storage-error"), "This browser's storage is full or turned off, so a reload may lose your work.");
}

export function remember(name, value) {
  try {
    for (const storage of [sessionStorage, localStorage]) storage.setItem(key(name), JSON.stringify(value));
  } catch {
    warn();
  }
}

// This tab's own value comes first, unless the value is `shared` between tabs.
export function recall(name, shared = false) {
  try {
    return JSON.parse((!shared && sessionStorage.getItem(key(name))) || localStorage.getItem(key(name)));
  } catch {
    return null;
  }
}

let database = null;

function open() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open("vox8", VERSION);
    request.onupgradeneeded = () => STORES.forEach((name) => request.result.createObjectStore(name));
    request.onsuccess = () => resolve(request.result);
    request.onerror = reject;
  });
}

// Runs `work` on the stores in one transaction. Gives the result of the request that it returns, or null on failure.
async function transact(mode, work) {
  try {
    const transaction = (await (database ??= open())).transaction(STORES, mode);
    const request = work(Object.fromEntries(STORES.map((name) => [name, transaction.objectStore(name)])));
    transaction.commit(); // now, as the page may be closing
    await new Promise((oncomplete, onabort) => Object.assign(transaction, { oncomplete, onabort }));
    return request.result;
  } catch {
    warn();
    return null;
  }
}

export const loadClip = () => transact("readonly", ({ clip }) => clip.get(0));
export const storeClip = (value) => transact("readwrite", ({ clip }) => clip.put(value, 0));
export const loadRecords = () => transact("readonly", ({ takes }) => takes.getAll());
export const loadAudio = (number) => transact("readonly", ({ audio }) => audio.getAll(audioOf(number)));

// Stores a take's record with its samples from `start` on.
export function storeTake(record, start, samples) {
  return transact("readwrite", ({ takes, audio }) => {
    if (samples.length) audio.put(samples, [record.number, start]);
    return takes.put(record, record.number);
  });
}

export function eraseTake(number) {
  return transact("readwrite", ({ takes, audio }) => {
    audio.delete(audioOf(number));
    return takes.delete(number);
  });
}
