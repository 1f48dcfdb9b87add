// The upgrade from format 1: what changes when, and how the two formats mix in one stream.

import { cpSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, it, onTestFinished } from "vitest";
import { Files } from "../../lib/disk/files.js";
import { FileStore } from "../../lib/index.js";
import { tempFolder } from "../support/folders.js";
import { SimulatedClock } from "../support/simulated-clock.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { filesHolding, filesIn, seqs } from "../support/stores.js";
import { readStore } from "./reader/store.js";
import { expectedOf, messagesOf, observe, SAMPLES_FOLDER, sampleNames, secretOf } from "./samples.js";

const optionsFor = (expected) => ({ encryption: secretOf(expected), now: () => expected.now });
const formatsOf = async (stream) => (await stream.usage()).blocks.map(({ format }) => format);

async function openCopy(name, options = {}) {
  const [dir, expected] = [join(tempFolder(), name), expectedOf(name)];
  cpSync(join(SAMPLES_FOLDER, name), dir, { recursive: true });
  const store = await FileStore.open(dir, { ...optionsFor(expected), ...options });
  onTestFinished(() => store.close());
  return { dir, expected, store };
}

/** Every lookup by subject and by key gives what a search of these messages does. */
async function expectLookups(stream, messages) {
  const where = (test) => messages.filter(test).map(({ seq }) => seq);
  const counts = new Map();
  for (const subject of new Set(messages.map((message) => message.subject))) {
    const wanted = where((message) => message.subject === subject);
    expect(await seqs(stream, { subjects: subject })).toEqual(wanted);
    expect((await stream.last(subject)).seq).toBe(wanted.at(-1));
    counts.set(subject, wanted.length);
  }
  expect(await stream.subjects()).toEqual(counts);
  for (const key of new Set(messages.flatMap((message) => message.key ?? [])))
    expect(await seqs(stream, { key, reverse: true })).toEqual(where((message) => message.key === key).reverse());
  expect(await seqs(stream, { subjects: "orders.*" })).toEqual(where(({ subject }) => subject.startsWith("orders.")));
}

it.each(sampleNames())("a read-only opening of the sample %s changes no byte", async (name) => {
  const { dir, expected, store } = await openCopy(name, { readOnly: true });
  for (const [each, { messages }] of Object.entries(expected.streams)) {
    const stream = await store.stream(each);
    await expectLookups(stream, messages);
    await stream.verify();
  }
  await store.close();
  expect(filesIn(dir)).toEqual(filesIn(join(SAMPLES_FOLDER, name)));
});

describe("a store that release 1.0 would still open", () => {
  const formatOf = (path, bytes) => (path.includes(".json") ? JSON.parse(bytes).format : bytes[4]);
  /** The formats of store.json and of the newest file of any stream. */
  function formatsIn(files) {
    const of = (isWanted) => [...files].filter(([path]) => isWanted(path)).map((file) => formatOf(...file));
    return [...of((path) => path.endsWith("store.json")), Math.max(...of((path) => path.includes("streams")))];
  }

  it.each([
    ["an append", (stream) => stream.append("orders.eu", "new")],
    ["a removal", (stream) => stream.purge({ all: true })],
    ["a new config", (stream) => stream.update({ maxMessages: 1000 })],
    ["a new consumer", (stream) => stream.consumer("fresh")],
    ["a new stream", (_, store) => store.stream("FRESH")],
    ["recompress", (stream) => stream.recompress()],
  ])("is upgraded before %s, though the disk was full at the opening", async (_, change) => {
    const disk = new SimulatedDisk();
    const target = new Files(disk);
    for (const [path, bytes] of filesIn(join(SAMPLES_FOLDER, "clients"))) {
      await target.makeFolder(dirname(join("/store", path)));
      await target.write(join("/store", path), bytes);
    }
    disk.capacity = disk.usedBytes;
    const clock = new SimulatedClock({ now: expectedOf("clients").now });
    const store = await FileStore.open("/store", {}, { disk, clock });
    const stream = await store.stream("ORDERS");
    // A change may free some room first, by deleting the checkpoint.
    await change(stream, store).catch((error) => expect(error.code).toBe("DISK_FULL"));
    expect(formatsIn(disk.snapshot())).not.toEqual([1, 3]);
    disk.capacity = Number.POSITIVE_INFINITY;
    await change(stream, store);
    expect(formatsIn(disk.snapshot())).toEqual([3, 3]);
    await store.close();
  });

  it("has a backup in format 1, until another process upgrades it", async () => {
    const { dir, expected, store } = await openCopy("clients", { readOnly: true });
    const [before, after] = [join(tempFolder(), "before"), join(tempFolder(), "after")];
    await store.backup(before);
    expect(formatsIn(filesIn(before))).toEqual([1, 1]);
    expect(await observe(before, expected)).toEqual(expected);
    const writer = await FileStore.open(dir, optionsFor(expected));
    await (await writer.stream("ORDERS")).append("orders.eu", "new");
    await writer.close();
    await store.backup(after);
    expect(formatsIn(filesIn(after))).toEqual([3, 3]);
  });
});

describe("a stream of both formats", () => {
  /** The sample's stream, with a sealed and an active block of format 3 after its own. */
  async function mixed(name, streamName) {
    const opened = await openCopy(name);
    const stream = await opened.store.stream(streamName);
    for (const round of [0, 1]) {
      await stream.append("orders.eu", `new ${round}`, { key: "clé" });
      await stream.append("orders.new", `new ${round}`, { key: `new-${round}` });
      if (round === 0) await stream.seal();
    }
    expect(new Set(await formatsOf(stream))).toEqual(new Set([1, 3]));
    const messages = await messagesOf(stream);
    expect(messages.slice(0, -4)).toEqual(opened.expected.streams[streamName].messages);
    return { ...opened, stream, messages };
  }

  it.each([
    ["s2", "ORDERS"],
    ["aes", "KINDS"],
  ])("answers lookups and keeps a limit for each subject across them (%s)", async (name, streamName) => {
    const { stream, messages } = await mixed(name, streamName);
    await expectLookups(stream, messages);
    const eu = messages.filter(({ subject }) => subject === "orders.eu");
    await stream.update({ maxMessagesPerSubject: eu.length - 1 });
    await stream.append("orders.eu", "one more");
    const left = await messagesOf(stream);
    expect(left.slice(0, -1)).toEqual(messages.filter((message) => !eu.slice(0, 2).includes(message)));
    await expectLookups(stream, left);
  });

  it("gives old and new consumers their messages across them", async () => {
    const { stream, messages, expected } = await mixed("clients", "ORDERS");
    const fetched = async (consumer) => (await consumer.fetch({ max: 100 })).map(({ seq }) => seq);
    const added = messages.slice(-4).map(({ seq }) => seq);
    const { billing } = expected.streams.ORDERS.consumers;
    expect(await fetched(await stream.consumer("billing"))).toEqual([...billing.next, ...added]);
    const eu = messages.filter(({ subject }) => subject === "orders.eu").map(({ seq }) => seq);
    const fresh = await stream.consumer("fresh", { subjects: "orders.eu" });
    expect((await fresh.state()).pending).toBe(eu.length);
    expect(await fetched(fresh)).toEqual(eu);
  });

  it("erases from a block of format 1", async () => {
    const { dir, stream, messages } = await mixed("none", "ORDERS");
    expect(filesHolding(dir, "orders.日本")).not.toEqual([]);
    await stream.purge({ subject: "orders.日本", erase: true });
    expect(filesHolding(dir, "orders.日本")).toEqual([]);
    expect(await messagesOf(stream)).toEqual(messages.filter(({ subject }) => subject !== "orders.日本"));
  });
});

it.each(["s2", "aes", "clients", "compacted", "imported", "parity"])(
  "recompress leaves no closed block of format 1 in the sample %s, and changes nothing that it holds",
  async (name) => {
    const { dir, expected, store } = await openCopy(name);
    for (const each in expected.streams) await (await store.stream(each)).recompress();
    await store.close();
    const closed = Object.values(readStore(dir, secretOf(expected))).flatMap(({ blocks }) => blocks.slice(0, -1));
    expect(new Set(closed.map(({ header }) => header.version))).toEqual(new Set([3]));
    expect(await observe(dir, expected)).toEqual(expected);
  },
);
