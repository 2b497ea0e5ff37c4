// The page's state, and every way in which it changes. The views draw from it.

import { Player } from "./player.js";
import { loadRecords, recall, remember } from "./storage.js";
import { Take } from "./take.js";

export const state = {
  takes: [], // newest first
  current: null, // the take in the player
  request: null, // while a take is being made: { take, controller }
  player: new Player(),
};

const views = [];

export const watch = (view) => views.push(view);
export const changed = () => views.forEach((view) => view());

export async function restoreTakes() {
  state.takes = ((await loadRecords()) ?? []).map(Take.restore).reverse();
  if (state.takes.length) await select(state.takes[0]);
}

async function select(take) {
  state.player.cue((state.current = take));
  changed();
  await take?.load();
  changed();
}

export async function play(take) {
  await (take === state.current ? take.load() : select(take));
  if (take !== state.current) return; // Another was chosen while this one loaded.
  take.record.heardAt = Date.now();
  state.player.play();
  changed();
}

export function pause() {
  state.player.pause();
  changed();
}

export const isPlaying = (take) => take === state.current && state.player.state !== "paused";
export const toggle = (take) => (isPlaying(take) ? pause() : play(take));

export function seek(sample) {
  if (state.current) state.player.seek(sample);
  changed();
}

// Adds an empty take, which plays as it fills. Numbers are never used twice, in any tab, so file names differ.
export function beginTake(form, clipName) {
  stop();
  const number = 1 + Math.max(recall("last-take", true) ?? 0, state.takes[0]?.record.number ?? 0);
  remember("last-take", number);
  const take = Take.begin(number, form, clipName);
  state.takes.unshift(take);
  state.request = { take, controller: new AbortController() };
  state.player.cue((state.current = take));
  play(take);
  return state.request;
}

// Ends the request for `take` as "whole" or "partial", unless it has ended. A take with no audio is dropped.
export function endTake(take, status) {
  if (state.request?.take !== take) return;
  state.request.controller.abort();
  state.request = null;
  take.record.status = status;
  if (take.audio.length) take.store();
  else remove(take);
  changed();
}

export function stop() {
  if (state.request) endTake(state.request.take, "partial");
  pause();
}

export async function remove(take) {
  endTake(take, "partial");
  state.takes = state.takes.filter((other) => other !== take);
  take.erase();
  if (take === state.current) await select(state.takes[0] ?? null);
  changed();
}
