// Checks that a healthy worker in a shared store keeps its lease, and that deliveries on their way are not spent.

import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it } from "vitest";
import { nodeTransport } from "../../lib/disk/node-transport.js";
import { tempFolder } from "../support/folders.js";
import { collect, fill, range } from "../support/stores.js";
import { simulatedOpeners } from "./simulated.js";
import { openShared } from "./support.js";

const LAST_CHANCE = { maxDeliver: 1, deadLetter: "DEAD" };

/** A holder and a client on one clock that the test moves, with two jobs. The test can stop the client's socket. */
async function queue(config) {
  const [folder, time] = [tempFolder(), { ms: Date.now() }];
  const wire = { speed: 1, sockets: [], writes: 0, onData: undefined };
  const transport = {
    ...nodeTransport,
    after: (ms, ...rest) => nodeTransport.after(ms / wire.speed, ...rest),
    async connect(...args) {
      const socket = await nodeTransport.connect(...args);
      if (!socket) return undefined;
      const [start, write] = [socket.start.bind(socket), socket.write.bind(socket)];
      const data = (events) => (bytes) => {
        wire.onData?.();
        events.data(bytes);
      };
      socket.start = (events) => start({ ...events, data: data(events) });
      socket.write = (bytes) => ++wire.writes && write(bytes);
      wire.sockets.push(socket);
      return socket;
    },
  };
  const holder = await openShared(folder, { now: () => time.ms });
  const client = await openShared(folder, { now: () => time.ms }, { transport });
  const stream = await client.stream("S");
  await fill(stream, 2);
  const [mine, theirs] = [await stream.consumer("c", config), await (await holder.stream("S")).consumer("c")];
  return { folder, time, wire, holder, client, stream, mine, theirs };
}

const counts = (deliveries) => deliveries.map(({ seq, deliveryCount }) => [seq, deliveryCount]).sort();
const UNSPENT = [
  [1, 1],
  [2, 1],
];

describe("deliveries that are on their way", () => {
  const calls = {
    fetch: (consumer, signal) => consumer.fetch({ signal }).catch(() => []),
    consume: (consumer, signal) => collect(consumer.consume({ signal })),
  };

  it.each(["fetch", "consume"])("to %s are not spent by an abort", async (call) => {
    const { wire, client, mine, theirs } = await queue(LAST_CHANCE);
    const stop = new AbortController();
    wire.onData = () => stop.abort();
    expect(await calls[call](mine, stop.signal)).toEqual([]);
    await client.close();
    expect(counts(await theirs.fetch())).toEqual(UNSPENT);
  });

  it("are not spent if the client and the holder close together", async () => {
    const { folder, wire, holder, client, mine } = await queue(LAST_CHANCE);
    let closed: Promise<unknown>;
    wire.onData = () => (closed ??= Promise.all([holder.close(), client.close()]));
    expect(await mine.fetch()).toEqual([]);
    await closed;
    const consumer = await (await (await openShared(folder)).stream("S")).consumer("c");
    expect(counts(await consumer.fetch())).toEqual(UNSPENT);
  });

  it("are not spent by a close that they never reach", async () => {
    const { wire, client, mine, theirs } = await queue(LAST_CHANCE);
    wire.sockets[0].pause();
    const fetching = mine.fetch();
    await expect.poll(async () => (await theirs.state()).ackPending).toBe(2);
    wire.speed = 10;
    await client.close();
    expect(await fetching).toEqual([]);
    expect(counts(await theirs.fetch({ waitMs: 5000 }))).toEqual(UNSPENT);
  });

  it("are handed over in spite of an abort if they need no acks", async () => {
    const { wire, mine } = await queue({ ack: "none" });
    const stop = new AbortController();
    wire.onData = () => stop.abort();
    expect(counts(await mine.fetch({ signal: stop.signal }))).toEqual(UNSPENT);
  });
});

it("a delivery that a client has left unanswered at its close counts", async () => {
  const { client, mine, theirs } = await queue({});
  await mine.fetch({ max: 1 });
  await client.close();
  expect(await theirs.fetch({ max: 1 })).toMatchObject([{ seq: 1, deliveryCount: 2 }]);
});

describe("a healthy worker keeps its lease", () => {
  it("if it never gives the event loop a turn, and sends few renewals however often it asks", async () => {
    const { time, wire, mine, theirs } = await queue({ ackWaitMs: 3200 });
    const [job, other] = await mine.fetch();
    wire.writes = 0;
    for (const _ of range(1, 10_100)) {
      time.ms++;
      job.working();
    }
    expect(wire.writes).toBe(100);
    expect(await theirs.fetch()).toMatchObject([{ seq: other.seq }]);
  });

  it("if its renewal waits behind a large append while the holder is stalled", async () => {
    const { time, stream, mine, theirs } = await queue({ subjects: "s.*", ackWaitMs: 1000 });
    await stream.append("s.job", "");
    const jobs = await mine.fetch();
    const appended = stream.append("other", Buffer.alloc(7 << 20));
    for (const job of jobs) job.working();
    time.ms += 5000;
    expect(await theirs.fetch()).toEqual([]);
    await appended;
  });

  it("if it has given up on a silent holder and connected again", async () => {
    const { wire, mine, theirs } = await queue(LAST_CHANCE);
    await mine.fetch();
    wire.sockets[0].pause();
    wire.speed = 1000;
    await expect(mine.state()).rejects.toMatchObject({ code: "DELIVERY_TIMEOUT" });
    wire.speed = 1;
    await mine.state();
    await sleep(20);
    expect(await theirs.state()).toMatchObject({ ackPending: 2, retrying: 0 });
  });

  it("however long the next holder takes to open the streams", async () => {
    const { processes, inTime } = await simulatedOpeners(3);
    for (const n of range(1, 40)) {
      const stream = await processes[1].store.stream(`Q${n}`);
      await stream.append("a", "");
      await (await stream.consumer("c")).fetch();
    }
    const rival = await (await processes[2].store.stream("Q40")).consumer("c");
    processes[0].kill();
    expect(await inTime(rival.fetch())).toEqual([]);
  });
});
