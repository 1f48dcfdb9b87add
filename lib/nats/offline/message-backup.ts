import { dirname, join } from "node:path";
import { printable, StoreError } from "../../message/errors.js";
import { limitOf } from "../config.js";
import { expandFile } from "./compression.js";
import { Cursor, MAX_VARINT_BYTES } from "./cursor.js";
import { damaged, parseJson } from "./faults.js";
import { readIfAny } from "./files.js";
import { Intake } from "./intake.js";
import type { NatsMessage } from "./records.js";
import { asNatsConfig, type LiveMessages, type NatsSource } from "./source.js";

// After the magic come the stream's state, its consumers, its live messages, and an entry of zeros. Each is
//
//   | name length | time | seq | header length | payload length | name | headers | payload |
//
// with the first five as varints. A message's name is its subject; other entries have sequence 0.
const MAGIC = Buffer.from("NATSARC1");
const MAX_ENTRY_HEADER_BYTES = 5 * MAX_VARINT_BYTES;
const BATCH_BYTES = 1024 * 1024;

/** Whether an archive is of the kind that servers write from 2.15 on. Its file name does not tell. */
export async function isMessageBackup(archive: string): Promise<boolean> {
  const intake = new Intake(expandFile(archive), archive);
  try {
    return MAGIC.equals(await intake.peek(MAGIC.length));
  } finally {
    await intake.close();
  }
}

/** A backup from a server from 2.15 on: live messages only, with the config in `backup.json` beside it. */
export async function openMessageBackup(archive: string): Promise<NatsSource> {
  const file = join(dirname(archive), "backup.json");
  const description = await readIfAny(file);
  if (!description) {
    const problem = `${printable(file)} is missing, and this kind of backup keeps the stream's config only there`;
    throw new StoreError("NOT_FOUND", `${problem}. Put it back beside the archive.`);
  }
  return {
    config: asNatsConfig(parseJson(description, file).config, file),
    liveMessages: () => liveMessagesIn(archive),
  };
}

async function liveMessagesIn(archive: string): Promise<LiveMessages> {
  let state: Record<string, unknown> | undefined;
  const consumers: string[] = [];
  for await (const { seq, subject, data } of entriesOf(archive)) {
    if (seq > 0) break;
    const name = subject.toString();
    if (name === "state.json") state = parseJson(data, archive);
    else if (name.startsWith("consumers/")) consumers.push(name.slice("consumers/".length));
  }
  if (!state) throw damaged(archive, "it does not start with the stream's state");
  const lastSeq = limitOf(state.last_seq) ?? 0;

  async function* batches(): AsyncGenerator<NatsMessage[]> {
    let batch: NatsMessage[] = [];
    let [bytes, previous] = [0, 0];
    for await (const message of entriesOf(archive)) {
      if (message.seq === 0 && previous === 0) continue;
      if (message.seq <= previous || message.seq > lastSeq) throw damaged(archive, "its messages are out of order");
      previous = message.seq;
      batch.push(message);
      bytes += MAX_ENTRY_HEADER_BYTES + message.subject.length + message.headers.length + message.data.length;
      if (bytes < BATCH_BYTES) continue;
      yield batch;
      [batch, bytes] = [[], 0];
    }
    yield batch;
  }
  return { lastSeq, consumers, remarks: [], batches };
}

async function* entriesOf(archive: string): AsyncGenerator<NatsMessage> {
  const intake = new Intake(expandFile(archive), archive);
  try {
    await intake.take(MAGIC.length);
    for (;;) {
      const cursor = new Cursor(await intake.peek(MAX_ENTRY_HEADER_BYTES), archive);
      const [nameBytes, time, seq] = [cursor.count(), cursor.time(), cursor.count()];
      const [headerBytes, dataBytes] = [cursor.count(), cursor.count()];
      if (nameBytes === 0 && seq === 0) return;
      const entry = new Cursor(await intake.take(cursor.offset + nameBytes + headerBytes + dataBytes), archive);
      entry.take(cursor.offset);
      yield {
        seq,
        time,
        subject: entry.take(nameBytes),
        headers: entry.take(headerBytes),
        data: entry.take(dataBytes),
      };
    }
  } finally {
    await intake.close();
  }
}
