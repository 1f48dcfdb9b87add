// Openers that close in the middle of a takeover, as when several processes of a service are stopped together.

import { setTimeout } from "node:timers/promises";
import { expect, it } from "vitest";
import { nodeDisk } from "../../lib/disk/node-disk.js";
import { nodeTransport } from "../../lib/disk/node-transport.js";
import { tempFolder } from "../support/folders.js";
import { SimulatedClock } from "../support/simulated-clock.js";
import { openShared } from "./support.js";

/** Dependencies with which an opener can neither connect nor take the lock between `shut` and `open`. */
function gated() {
  let gate: Promise<void> | undefined;
  const behindGate =
    (work) =>
    async (...args) => {
      await gate;
      return work(...args);
    };
  const control = {
    disk: { ...nodeDisk, lock: behindGate(nodeDisk.lock) },
    transport: { ...nodeTransport, connect: behindGate(nodeTransport.connect) },
    open() {},
    shut() {
      gate = new Promise((resolve) => {
        control.open = resolve;
      });
    },
  };
  return control;
}

it("leaves a delivery with its worker, though the next holder closes before the worker has connected", async () => {
  const [folder, clock, gate] = [tempFolder(), new SimulatedClock(), gated()];
  const timed = { transport: { ...nodeTransport, after: clock.after.bind(clock) } };
  const first = await openShared(folder);
  const stream = await (await openShared(folder, {}, { disk: gate.disk, transport: gate.transport })).stream("S");
  await stream.append("job", "");
  const [delivery] = await (await stream.consumer("c", { ackWaitMs: 600_000 })).fetch();

  gate.shut();
  await first.close();
  const closing = (await openShared(folder, {}, timed)).close();
  // A holder that is still there is one with which the worker can claim its lease.
  if (!(await Promise.race([closing.then(() => true), setTimeout(200)]))) {
    gate.open();
    await stream.state();
    gate.shut();
  }
  await clock.advance(300);
  await closing;

  const third = await (await openShared(folder, {}, timed)).stream("S");
  const rival = third.consumer("c").then((consumer) => consumer.fetch());
  await Promise.race([rival, setTimeout(100)]);
  gate.open();
  await stream.state();
  await clock.advance(300);
  expect(await rival).toEqual([]);
  await delivery.ack();
});

it("closes while it is looking for the next holder, with no help from a timer that would let the process end", async () => {
  const [folder, gate] = [tempFolder(), gated()];
  const after = (delayMs, callback, keepAlive) =>
    nodeTransport.after(delayMs, keepAlive ? callback : () => {}, keepAlive);
  const first = await openShared(folder);
  const client = await openShared(folder, {}, { disk: gate.disk, transport: { ...gate.transport, after } });
  gate.shut();
  await first.close();
  await setTimeout(50);
  await openShared(folder);
  const closing = client.close();
  await setTimeout(50);
  gate.open();
  await expect(closing).resolves.toBeUndefined();
});

it("hands the store over though the sign of leases cannot be written", async () => {
  const folder = tempFolder();
  const open = async (path, ...rest) => {
    const file = await nodeDisk.open(path, ...rest);
    if (!path.includes("LOCK.socket")) return file;
    return { close: () => file.close().then(() => Promise.reject(Object.assign(new Error("EIO"), { code: "EIO" }))) };
  };
  const holder = await openShared(folder, {}, { disk: { ...nodeDisk, open } });
  const stream = await (await openShared(folder)).stream("S");
  await stream.append("job", "");
  await (await stream.consumer("c")).fetch();
  await holder.close();
  expect(await stream.append("job", "")).toMatchObject({ seq: 2 });
});
