// Runs the smoke test in Jest with its default settings, with real timers and with fake ones.

const blkstore = require("blkstore");
const { movingTime } = require("./moving-time.cjs");
const { smoke } = require("./smoke.cjs");

const TIMEOUT_MS = 120_000;

test("the smoke test", () => smoke(blkstore, require("blkstore/archive")), TIMEOUT_MS);

test("every entry point loads, and they share one error class", () => {
  expect(() => require("blkstore/s2").decode(Buffer.from([255]))).toThrow(blkstore.StoreError);
  return expect(require("blkstore/nats").natsUsage("no such folder")).rejects.toBeInstanceOf(blkstore.StoreError);
});

describe("with fake timers from before the library is loaded", () => {
  beforeEach(() => {
    jest.useFakeTimers();
    jest.resetModules();
  });
  test("the smoke test", () => smoke(require("blkstore"), require("blkstore/archive")), TIMEOUT_MS);
  test("time moves", () => movingTime(require("blkstore"), jest.advanceTimersByTime), TIMEOUT_MS);
});
