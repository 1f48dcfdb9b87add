// Loads the ids that are still within the duplicate window when a log is opened. No checkpoint holds them.

import { Chunk } from "../../block/chunk.js";
import type { Columns } from "../../block/columns/reader.js";
import type { IdRecord } from "../../block/control-record.js";
import type { Block } from "../blocks/block.js";
import type { StreamEnv } from "../environment.js";
import type { Catalog } from "../state/catalog.js";
import type { ControlState } from "../state/control-state.js";

// Loading an id is about as much work as decoding this many bytes.
const WORK_AN_ID = 128;

/**
 * Loads the ids of stored and of removed messages. An id arrived no later than any message after it, whatever the
 * clock said at the time, so an id that was stored while the clock was ahead does not come back at every opening.
 */
export async function recoverIds(
  env: StreamEnv,
  catalog: Catalog,
  controlState: ControlState,
  windowMs: number,
): Promise<void> {
  const now = env.clock.now();
  const since = now - windowMs;
  const start = catalog.blocks.findLastIndex(({ oldestSkewed }) => oldestSkewed <= since);
  for (const block of catalog.blocks.slice(Math.max(0, start))) {
    controlState.idsArrivedBy(block.oldestSkewed);
    if (block.idsBefore <= Math.max(0, since)) continue;
    await loadBlock(env, block, controlState, since);
    controlState.forgetIds(now, windowMs);
  }
  controlState.forgetIds(now, windowMs);
}

/** Adds the ids of a block's messages and of its control records, all in order of sequence. */
async function loadBlock(env: StreamEnv, block: Block, controlState: ControlState, since: number): Promise<void> {
  const records = ((await block.records()) ?? [])
    .filter((record): record is IdRecord => record.type === "batchId" || record.type === "messageId")
    .sort((a, b) => a.firstSeq - b.firstSeq);
  let next = 0;
  const addRecordsBelow = (seq: number): void => {
    while (next < records.length && records[next].firstSeq < seq) controlState.apply(records[next++], block.number);
  };
  const addMessages = (columns: Columns): void => {
    const { ids } = columns;
    for (let i = 0; i < columns.count; i++) {
      const seq = columns.seqAt(i);
      const time = columns.arrivalAt(i);
      addRecordsBelow(seq);
      if (time < columns.timeAt(i)) controlState.idsArrivedBy(time);
      if (!ids?.has(i)) continue;
      const text = { words: ids.words, start: ids.start(i), length: ids.byteLength(i) };
      controlState.messageIds.addText(text, seq, seq, time);
    }
  };
  for (const span of await block.spans()) {
    if (span.lastTime <= since) continue;
    for (const part of await block.read(span)) if (part instanceof Chunk) addMessages(part.columns);
    await env.pacer.spend(span.bytes + WORK_AN_ID * span.messages);
  }
  addRecordsBelow(Number.POSITIVE_INFINITY);
}
