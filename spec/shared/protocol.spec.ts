// Talks to a holder as a faulty or slow client would, and checks that only that connection suffers.

import { randomBytes } from "node:crypto";
import { chmodSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { StoreKey } from "../../lib/crypto/store-key.js";
import { nodeDisk } from "../../lib/disk/node-disk.js";
import { nodeTransport } from "../../lib/disk/node-transport.js";
import { Channel } from "../../lib/shared/wire/channel.js";
import { greet, HandshakeBroken } from "../../lib/shared/wire/handshake.js";
import { MAX_RUN_APPENDS, METHODS, MessageType } from "../../lib/shared/wire/protocol.js";
import { decode, EncodedAppends, encode } from "../../lib/shared/wire/values.js";
import { tempFolder } from "../support/folders.js";
import { Random } from "../support/random.js";
import { IS_LONG } from "../support/scale.js";
import { SimulatedClock } from "../support/simulated-clock.js";
import { range, refusal, texts } from "../support/stores.js";
import { openShared, pair, tappedTransport } from "./support.js";

const socketNameIn = (folder) => readdirSync(folder).find((name) => name.startsWith("LOCK.socket."));

/** Connects to the holder. `closed` resolves when it hangs up, and `answers` has what it has sent. */
async function dial(folder, { shakesHands = true, disk = nodeDisk, key = undefined } = {}) {
  const socketName = socketNameIn(folder);
  const socket = await nodeTransport.connect(folder, socketName);
  const channel = new Channel(socket);
  onTestFinished(() => channel.close());
  const hello = { client: randomBytes(4).toString("hex"), rejoining: false, wantsEvents: false };
  if (shakesHands) await greet(channel, { disk, folder, socketName }, async () => key, hello);
  const answers = [];
  const closed = new Promise((resolve) => channel.receive({ message: (type) => answers.push(type), closed: resolve }));
  return { socket, channel, answers, closed };
}

describe("the encoding of values", () => {
  it("gives back any plain data", () => {
    const kinds = { withDate: true, withMap: true, maxDepth: 4, stringUnit: "binary" } as const;
    const same = (value) => void expect(decode(encode(value))).toEqual(value);
    // The sign of a zero is lost, and no call can tell.
    const values = fc.anything(kinds).filter((value) => !fc.stringify(value).includes("-0"));
    fc.assert(fc.property(values, same), { seed: 1, numRuns: 300 });
    same({ text: "\ud800", data: Buffer.from("bytes"), headers: JSON.parse('{ "__proto__": "only a header" }') });
  });

  it("keeps apart the names of fields that look alike", () => {
    for (const name of ["axz", "ayz", "aéz", "aÃ©z", "éz", "", "x".repeat(100), "axz"])
      expect(decode(encode([{ [name]: 1 }, { [name]: 2 }]))).toEqual([{ [name]: 1 }, { [name]: 2 }]);
  });

  it("throws an Error, and does nothing worse, whatever bytes it is given", () => {
    const random = new Random(1);
    const run = new EncodedAppends();
    run.add("a", "b", encode({ key: "k" }));
    const sound = encode([
      "m",
      run,
      { subject: "a", data: "b" },
      new Map([[1, [new Date(0), -1.5, 2n]]]),
      new Error("e"),
    ]);
    let refused = 0;
    for (const _ of range(1, 5000)) {
      const bytes = Buffer.from(sound.subarray(0, random.chance(0.2) ? random.below(sound.length) : undefined));
      for (const _ of range(0, random.below(3)))
        bytes[random.below(bytes.length)] = random.below(random.pick([20, 256]));
      try {
        decode(bytes);
      } catch (error) {
        refused += Number(error instanceof Error);
      }
    }
    expect(refused).toBeGreaterThan(2000);
    expect(() => decode(Buffer.alloc(100_000).fill(Buffer.of(11, 1)))).toThrow(/too deep/);
  });
});

describe("the holder", () => {
  it("hangs up on an oversized or malformed message, before the handshake or after", async () => {
    const { folder, client } = await pair();
    const longRun = encode(["stream.appendEach", "S", "id", Array(MAX_RUN_APPENDS + 1).fill(null)]);
    const { channel, closed } = await dial(folder);
    channel.send(MessageType.call, 1, longRun, [1, 1, 0]);
    await closed;
    const framed = (...body) => Buffer.of(body.length, 0, 0, 0, ...body);
    for (const [shakesHands, bytes] of [
      [false, Buffer.of(0, 32, 0, 0)],
      [false, Buffer.from("GET / HTTP/1.1\r\n\r\n")],
      [false, framed(MessageType.call, 1, 0)],
      [true, Buffer.of(255, 255, 255, 255)],
      [true, framed(99, 1, 0)],
      [true, framed(MessageType.call, 1, 4, 0, 0, 0, 250)],
    ]) {
      const { socket, closed } = await dial(folder, { shakesHands });
      socket.write(bytes);
      await closed;
    }
    expect(await client.streamNames()).toEqual([]);
  });

  it("survives calls with any arguments and with damaged bytes, and the other streams take no harm", async () => {
    const { folder, client } = await pair();
    const [target, bystander, random] = [await client.stream("T"), await client.stream("S"), new Random(2)];
    await target.consumer("c");
    const oddities = [undefined, null, 0, 1, -1, 2 ** 53, "", "c", "a.b", [], [[1, 1, ""]], {}, { all: 1 }, () => {}];
    const runs = [[null, { subject: "a", data: "b" }], [{ subject: "a", data: "b", options: 1 }], [{ subject: 1 }]];
    oddities.push(...runs);
    const methods = Object.keys(METHODS).filter((method) => !method.startsWith("store."));
    for (const round of range(1, 12)) {
      const { channel } = await dial(folder);
      for (const id of range(1, 40)) {
        const args = range(1, random.below(5)).map(() => random.pick(oddities));
        const bytes = encode([random.pick(methods), "T", target.id, ...args]);
        if (random.chance(0.04)) bytes[random.below(bytes.length)] = random.below(256);
        channel.send(MessageType.call, id, bytes, [random.below(50), random.below(50), random.below(2)]);
      }
      await bystander.append("a", `${round}`);
    }
    expect(await texts(bystander)).toEqual(range(1, 12).map(String));
    await target.append("a", "still takes writes");
    expect(await target.verify()).toEqual({ ok: true, damage: [] });
  });

  it("admits nobody who cannot write the folder, or who lacks the key", async () => {
    const folder = tempFolder();
    chmodSync(folder, 0o755);
    await openShared(folder, { encryption: { key: randomBytes(32) } });
    if (process.platform !== "win32") expect(statSync(join(folder, socketNameIn(folder))).mode & 0o777).toBe(0o600);
    const writesNothing = { ...nodeDisk, open: async () => ({ close() {} }) };
    await expect(dial(folder, { disk: writesNothing })).rejects.toBeInstanceOf(HandshakeBroken);
    await refusal(dial(folder), "KEY_REQUIRED");
    await refusal(dial(folder, { key: new StoreKey("aes-256-gcm") }), "WRONG_KEY");
  });

  it("holds a bounded amount for a client that reads nothing, serves the others, and at last hangs up", async () => {
    const [folder, clock, accepted] = [tempFolder(), new SimulatedClock(), []];
    const listen = (at, name, accept, lock) =>
      nodeTransport.listen(at, name, (socket) => accepted.push(socket) && accept(socket), lock);
    const transport = { ...nodeTransport, listen, after: clock.after.bind(clock) };
    const stream = await (await openShared(folder, {}, { transport })).stream("S");
    await stream.append("a", Buffer.alloc(2 ** 20));
    const { channel, closed } = await dial(folder);
    channel.pause();
    for (const id of range(1, 500))
      channel.send(MessageType.call, id, encode(["stream.get", "S", stream.id, 1]), [0, 0, 0]);
    await vi.waitFor(() => expect(accepted[1].unsentBytes).toBeGreaterThan(7 * 2 ** 20), { timeout: 30_000 });
    for (const _ of range(1, 20)) expect((await stream.state()).messages).toBe(1);
    expect(accepted[1].unsentBytes).toBeLessThan(20 * 2 ** 20);
    await clock.advance(40_000);
    expect(accepted[1].unsentBytes).toBeLessThan(20 * 2 ** 20);
    channel.resume();
    await closed;
  });
});

describe("a client", () => {
  it("names both versions if the holder speaks another", async () => {
    const folder = tempFolder();
    const listener = await nodeTransport.listen(folder, "LOCK.socket.00", (socket) => {
      new Channel(socket).send(MessageType.handshake, 0, encode({ version: 99 }));
    });
    onTestFinished(() => listener.close());
    expect((await refusal(openShared(folder), "UNSUPPORTED")).message).toMatch(/version 99 .* version 2\./);
  });

  it("gives up on a silent holder after 30 seconds, and works again when it is back", async () => {
    const [folder, clock, transport] = [tempFolder(), new SimulatedClock(), tappedTransport()];
    await openShared(folder);
    transport.after = clock.after.bind(clock);
    const stream = await (await openShared(folder, {}, { transport })).stream("S");
    const follower = stream.read({ follow: true })[Symbol.asyncIterator]().next();
    await stream.state();
    transport.sockets[0].write = () => {};
    const outcomes = [refusal(stream.append("a", "unheard"), "DELIVERY_TIMEOUT"), refusal(stream.get(1), "LOCKED")];
    await clock.advance(31_000);
    await Promise.all(outcomes);
    await stream.append("a", "heard");
    expect((await follower).value.text()).toBe("heard");
  });

  it.runIf(IS_LONG)("refuses appends past its bound while the holder takes none", async () => {
    const { client } = await pair();
    const [stream, data] = [await client.stream("S", { maxMessageSize: 1 }), Buffer.alloc(2 ** 23)];
    const outcomes = await Promise.allSettled(range(1, 17).map(() => stream.append("a", data)));
    expect(outcomes.map(({ reason }) => reason.code).slice(14)).toEqual([
      "MESSAGE_TOO_LARGE",
      "BACKPRESSURE",
      "BACKPRESSURE",
    ]);
  });
});
