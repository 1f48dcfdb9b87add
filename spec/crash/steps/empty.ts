// What makes room needs no room: a store is filled to the last byte, and must then let itself be emptied.

import type { Application } from "../application.js";
import type { AppendPlan, StepOf, StreamName } from "../history.js";
import { append } from "./append.js";
import { consume, openConsumer } from "./consume.js";
import { reopen } from "./lifetime.js";
import { deleteMessage, purge } from "./remove.js";

const CONSUMERS = ["A", "Bücher"] as const;
const MOST_APPENDS = 60;
const FETCHES = 12;

export async function fillAndEmpty(app: Application, step: StepOf<"fillAndEmpty">) {
  const { machine } = app;
  const { stream } = step;
  // Another program may have taken the room that the store had set aside, and a failed sync stays failed.
  if (machine.troubled) return;
  for (const consumer of CONSUMERS) await openConsumer(app, { stream, consumer });
  await app.bucket.write({ changes: [{ key: "k1", size: 700 }], flush: true });
  await app.backups.finish();

  if (step.disk) machine.fillDisk(step.disk.freePages * 4096);
  if (step.disk || app.maxDiskBytes) await fill(app, stream, step.size);
  await app.withoutExcuse(async () => {
    if (step.archivedBy) await app.backups.archives.takeWithoutExcuse(step.archivedBy);
    if (step.reopens) await reopen(app);
    for (const way of step.ways) await WAYS[way](app, stream);
  });
}

/** Appends until the store refuses. A stream that evicts never does. */
async function fill(app: Application, stream: StreamName, size: number) {
  const memory = app.memories[stream];
  for (let count = 0, before = -1; count < MOST_APPENDS && memory.lastSeq > before; count++) {
    const plan = { messages: [{ subject: count % 2 ? "a.1" : "b.1", size }] } as AppendPlan;
    before = memory.lastSeq;
    await append(app, { type: "append", stream, appends: [plan], deleting: undefined });
  }
}

async function workOff(app: Application, stream: StreamName) {
  // Only a queue gets room back for its dead letters.
  const last = app.history.streams[stream].retention === "workqueue" ? "term" : "ack";
  for (let round = 0; round < FETCHES; round++) {
    const consumer = CONSUMERS[round % 2];
    await consume(app, { stream, consumer, replies: ["ack", "release", "ack", last, "ack", last] });
  }
}

const WAYS = {
  workOff,
  delete: (app: Application, stream: StreamName) => deleteMessage(app, { stream, back: 1 }),
  purge: (app: Application, stream: StreamName) => purge(app, { stream, purge: {} }),
  // Where a key's history is kept, only erasing it makes room.
  deleteKey: (app: Application) =>
    app.bucket.write({ changes: [{ key: "k1", size: null }], erase: app.bucket.history > 1, flush: true }),
};
