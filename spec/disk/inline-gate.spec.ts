import { expect, it } from "vitest";
import { InlineGate } from "../../lib/disk/inline-gate.js";

function timedGate() {
  let now = 1;
  const gate = new InlineGate(() => now);
  const wait = (ms) => {
    now += ms;
  };
  const calls = (count, ms) => {
    for (let call = 0; call < count; call++) gate.run(() => wait(ms));
  };
  return { gate, wait, calls };
}

it("stays open through stray slow calls", () => {
  const { gate, calls } = timedGate();
  for (let round = 0; round < 10; round++) {
    calls(1, 50);
    calls(20, 0.01);
    expect(gate.isOpen).toBe(true);
    gate.loopTurned();
  }
});

it("shuts after three slow calls, and later gives a slow disk one try", () => {
  const { gate, wait, calls } = timedGate();
  calls(3, 5);
  wait(999);
  expect(gate.isOpen).toBe(false);
  wait(1);
  expect(gate.isOpen).toBe(true);
  calls(1, 200);
  wait(19_999);
  expect(gate.isOpen).toBe(false);
  wait(1);
  expect(gate.isOpen).toBe(true);
});

it("breaks a long run of fast calls so that the event loop turns", () => {
  const { gate, calls } = timedGate();
  calls(100, 0.01);
  expect(gate.isOpen).toBe(true);
  calls(100, 0.1);
  expect(gate.isOpen).toBe(false);
  gate.loopTurned();
  expect(gate.isOpen).toBe(true);
});

it("sees for itself that the event loop has turned", async () => {
  const { gate, calls } = timedGate();
  calls(200, 0.1);
  expect(gate.isOpen).toBe(false);
  await new Promise(setImmediate);
  expect(gate.isOpen).toBe(true);
});
