// Compares the heap with a sorted array, and checks the alarm and the abort listeners that wait beside it.

import { getEventListeners } from "node:events";
import { expect, it } from "vitest";
import { onAbort } from "../../lib/util/abort-listeners.js";
import { Alarm } from "../../lib/util/alarm.js";
import { MinHeap } from "../../lib/util/min-heap.js";

it("a heap keeps its order and its values' places through growth, removals and rebuilding", () => {
  const heap = new MinHeap<{ id: number }>({
    precedes: (a, b) => a.id < b.id,
    onMove: (item, place) => Object.assign(item, { place }),
  });
  let model = [];
  for (let id = 0; id < 3000; id++) {
    const scattered = (id * 7919) % 1009;
    if (scattered % 4 < (id < 1000 ? 3 : 1) || model.length === 0) {
      model.push({ id, key: scattered % 50 });
      heap.push(scattered % 50, model.at(-1));
    } else {
      const [item] = model.splice(scattered % model.length, 1);
      expect(heap.removeAt(item.place)).toBe(item);
      expect(item.place).toBe(-1);
    }
    if (id === 900) {
      heap.rebuild(({ id }, key) => (id % 5 ? 50 - key : undefined));
      for (const item of model) item.key = 50 - item.key;
      model = model.filter((item) => item.id % 5);
    }
    model.sort((a, b) => a.key - b.key || a.id - b.id);
    expect([heap.size, heap.firstKey, heap.at(0)]).toEqual([model.length, model[0]?.key ?? Infinity, model[0]]);
    if (id % 100 === 0) expect(new Set(heap.upTo(5))).toEqual(new Set(model.filter(({ key }) => key <= 5)));
  }
});

it("an alarm has one timer, for the soonest deadline, and none once it is stopped", () => {
  const timers = new Map();
  const after = (delayMs, ring) => {
    timers.set(delayMs, ring);
    return () => timers.delete(delayMs);
  };
  let rings = 0;
  const alarm = new Alarm({ after }, () => rings++);
  for (const at of [Infinity, 150, 120, 130]) alarm.ringBy(at, 100);
  expect([...timers.keys()]).toEqual([20]);
  timers.get(20)();
  timers.clear();
  expect([rings, alarm.isSet]).toEqual([1, false]);
  alarm.ringBy(130, 120);
  alarm.stop();
  alarm.ringBy(125, 120);
  expect(timers.size).toBe(0);
});

it("waits share one listener of a signal, which goes with the last of them", () => {
  const controller = new AbortController();
  let calls = 0;
  const count = () => calls++;
  const stops = Array.from({ length: 20 }, () => onAbort([undefined, controller.signal], count));
  expect(getEventListeners(controller.signal, "abort")).toHaveLength(1);
  stops[0]();
  controller.abort();
  expect(calls).toBe(19);
  for (const stop of stops) stop();
  expect(getEventListeners(controller.signal, "abort")).toHaveLength(0);
});
