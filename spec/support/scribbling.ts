// Runs before every test file. A buffer is overwritten as it is given back, so that any later use of it shows.

import { vi } from "vitest";

vi.mock("../../lib/disk/buffers.js", async (original) => {
  const { borrow, giveBack } = await original();
  const borrowed = new WeakMap();
  return {
    borrow(length) {
      const bytes = borrow(length);
      borrowed.set(bytes.buffer, bytes);
      return bytes;
    },
    giveBack(bytes) {
      borrowed.get(bytes.buffer)?.fill(0xa5);
      giveBack(bytes);
    },
  };
});
