// How the cache shares its room between the values that it keeps and those that only borrow room.

import { expect, it } from "vitest";
import { Cache, Slot } from "../../lib/log/cache.js";

function borrower(cache, weight) {
  const slot = new Slot();
  cache.fillSpareRoom(slot, weight, () => "borrowed");
  return slot;
}

it("lends only the room that is free", () => {
  const cache = new Cache(1000);
  const kept = new Slot();
  cache.fill(kept, "kept", 600);
  expect([borrower(cache, 401).value, borrower(cache, 400).value]).toEqual([undefined, "borrowed"]);
  expect([kept.value, cache.bytes]).toEqual(["kept", 1000]);
});

it("takes borrowed room back before it drops anything else, however much the borrower is used", () => {
  const cache = new Cache(1000);
  const [idle, added] = [new Slot(), new Slot()];
  cache.fill(idle, "idle", 400);
  const borrowers = [borrower(cache, 300), borrower(cache, 300)];
  for (const slot of borrowers) slot.get();
  expect([cache.wants(new Slot(), 601, true), cache.wants(added, 600, true)]).toEqual([false, true]);
  cache.fill(added, "added", 200);
  expect([idle, ...borrowers, added].map(({ value }) => value)).toEqual(["idle", undefined, "borrowed", "added"]);
  expect(cache.bytes).toBe(900);
});

it("gives an idle borrower's room to a new one, but not a busy one's", () => {
  const cache = new Cache(1000);
  const first = borrower(cache, 800);
  first.get();
  expect([borrower(cache, 800).value, first.value]).toEqual([undefined, "borrowed"]);
  expect([borrower(cache, 800).value, first.value]).toEqual(["borrowed", undefined]);
  expect(cache.bytes).toBe(800);
});

it("keeps an idle borrower if the new one could not fit anyway", () => {
  const cache = new Cache(1000);
  const idle = borrower(cache, 800);
  expect([borrower(cache, 1001).value, idle.value]).toEqual([undefined, "borrowed"]);
});
