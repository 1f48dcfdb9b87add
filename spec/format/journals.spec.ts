// Reads consumers' journals with the second reader, before and after their upgrade from format 1.

import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { FileStore } from "../../lib/index.js";
import { tempFolder } from "../support/folders.js";
import { BinaryFile } from "./reader/containers.js";
import { readJournal } from "./reader/journal.js";
import { expectedOf, SAMPLES_FOLDER } from "./samples.js";

const { now, streams } = expectedOf("clients");
const CONSUMERS = Object.entries(streams).flatMap(([stream, { consumers }]) =>
  Object.keys(consumers).map((consumer) => [stream, consumer]),
);

it.each(CONSUMERS)("the journal of %s's %s is of format 1 until something is added to it", async (streamName, name) => {
  const dir = join(tempFolder(), "store");
  cpSync(join(SAMPLES_FOLDER, "clients"), dir, { recursive: true });
  const read = () => {
    const file = new BinaryFile(readFileSync(join(dir, "streams", streamName, "consumers", name)), name);
    const records = file.envelopes().map((envelope) => file.body(envelope));
    return { version: file.bytes[4], ...readJournal(records, name) };
  };
  const before = read();
  expect(before).toMatchObject({ version: 1, kind: 1, id: name });

  const store = await FileStore.open(dir, { now: () => now });
  onTestFinished(() => store.close());
  const stream = await store.stream(streamName);
  const consumer = await stream.consumer(name);
  const subject = (before.settings.subjects?.[0] ?? streams[streamName].messages[0].subject).replace(/[*>]/g, "x");
  const { seq } = await stream.append(subject, "", { delayMs: 1000 });
  await stream.append(subject, "");
  expect(read()).toEqual(before);

  const given = await consumer.fetch({ max: 1000 });
  const leased = given.map((delivery) => [delivery.seq, { state: "leased", deliveries: delivery.deliveryCount }]);
  const entries = { ...before.entries, ...Object.fromEntries(leased), [seq]: { state: "deferred" } };
  expect(read()).toMatchObject({ version: 3, kind: 5, id: name, settings: before.settings, next: seq + 2 });
  expect(read().entries).toEqual(entries);

  const second = await stream.append(subject, "", { delayMs: 1000 });
  await consumer.fetch();
  await given.at(-1).nak(500);
  expect(read().entries).toMatchObject({
    [seq + 1]: { state: "waiting", waitMs: 500 },
    [second.seq]: { state: "deferred" },
  });
});
