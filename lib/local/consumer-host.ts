// Adapts a stream to the `ConsumerHost` interface, which is all that its consumers see of it.

import type { Message, NewMessage } from "../api/message.js";
import { arrivalOf, expiryOf } from "../block/columns/row.js";
import type { ConsumerHost } from "../consumer/host.js";
import type { Journals } from "../consumer/state/journal.js";
import { refuseDamage } from "../log/blocks/damage.js";
import type { Visitor } from "../log/scanner.js";
import type { SubjectFilter } from "../message/subjects.js";
import type { Policies } from "../policy/policies.js";
import { journalBytesUnder } from "../policy/store-budget.js";
import type { WriteQueue } from "../stream/context.js";
import { readPage } from "../stream/read/page.js";
import type { Reader } from "../stream/read/reader.js";
import type { Subscription } from "../stream/read/subscriptions.js";
import { RangeSet } from "../util/range-set.js";
import { lookUpEach } from "./look-up.js";

const SCAN_BYTES = 4 * 1024 * 1024;
/** A visit to more sequences than this keeps out of the cache. */
const STREAMING_RANGE = 4096;

/** Appends durably to another stream of the same store. */
export type AppendTo = (stream: string, message: NewMessage) => Promise<void>;

export function consumerHost(reader: Reader, queue: WriteQueue, journals: Journals, appendTo: AppendTo): ConsumerHost {
  const { stream } = reader;
  const { log } = stream;
  const { name, id, readOnly, clock, emit } = log.env;

  const subscriptions = new WeakMap<SubjectFilter, Subscription>();

  const scanColumns = async (range: Parameters<ConsumerHost["visit"]>[0], visitor: Visitor): Promise<void> => {
    const { from, to, filter, key, reverse } = range;
    const onDamage = range.refuseDamage ? refuseDamage : undefined;
    await reader.refreshTotals();
    const { lastSeq } = log.catalog;
    const [low, high] = reverse && from > to ? [to, from] : [from, to];
    const [start, end] = reverse ? [Math.min(high, lastSeq), low] : [low, Math.min(high, lastSeq)];
    await log.scan(
      { from: start, to: end, filter, key, reverse, onDamage, streaming: Math.abs(end - start) > STREAMING_RANGE },
      visitor,
    );
    await reader.confirm(Math.min(high, lastSeq));
  };

  return {
    streamName: name,
    streamId: id,
    readOnly,
    clock,
    journals,
    emit,
    appendTo,
    visit: (range, visitor) => scanColumns(range, ({ columns }, i) => visitor(columns.rowAt(i))),
    expiryOf: (entry) => Math.min(arrivalOf(entry) + stream.policies.expiry.maxAgeMs, expiryOf(entry)),
    expire: () => reader.refreshTotals(),
    syncRemovals: () => reader.confirm(0),
    dropped: (consumerId) => log.droppedFor(consumerId),
    retention: () => stream.policies.retention,
    journalBudget: () => journalBudget(stream.policies),
    flush: () => queue.exclusive(() => {}),
    state: () => reader.state(),
    lastSeq: () => log.catalog.lastSeq,
    get: async (seq) => reader.get(seq),
    watchRemovals: (listener) => reader.subscriptions.watchRemovals(listener),
    remove: gatheredRemovals(queue),

    watchAppends(filter, listener) {
      const subscription = reader.subscriptions.subscribe(filter, listener);
      if (filter) subscriptions.set(filter, subscription);
      return subscription.close;
    },

    async scan(from, filter, limit, to = Number.POSITIVE_INFINITY) {
      await queue.catchUp();
      const lastSeq = Math.min(to, log.catalog.lastSeq);
      const messages: Message[] = [];
      let [next, bytes, expiresAt] = [from, 0, Number.POSITIVE_INFINITY];
      const subscription = filter && subscriptions.get(filter);
      while (messages.length < limit && bytes < SCAN_BYTES) {
        next = subscription?.skip(next) ?? next;
        if (next > lastSeq) break;
        const page = await readPage(
          reader,
          { filter, streaming: limit > 64 },
          next,
          lastSeq,
          limit - messages.length,
        ).catch((error) => {
          // The messages read before the failure are delivered first, and the next scan meets the failure again.
          if (messages.length === 0) throw error;
        });
        if (!page) break;
        for (const message of page.messages) {
          messages.push(message);
          bytes += message.data.length;
        }
        next = page.next;
        expiresAt = Math.min(expiresAt, page.expiresAt);
      }
      await reader.confirm(Math.min(next - 1, lastSeq));
      return { messages, next, expiresAt };
    },

    async count(from: number, filter: SubjectFilter | undefined) {
      await reader.refreshTotals();
      const { catalog } = log;
      if (filter) {
        const { lastSeq } = catalog;
        const matches = await log.count(filter, from);
        await reader.confirm(lastSeq);
        return matches;
      }
      // Without a filter, only the first block has to be looked into.
      const to = catalog.blockAt(from).lastSeq;
      let count = catalog.blocks.slice(catalog.positionOf(from) + 1).reduce((sum, block) => sum + block.messages, 0);
      await scanColumns({ from, to }, () => ++count > 0);
      return count;
    },

    async firstSeqSince(time) {
      await queue.catchUp();
      const seq = await reader.firstSeqSince(time);
      await reader.confirm(seq - 1);
      return seq;
    },

    async countDelayed(from, filter, now) {
      await reader.refreshTotals();
      let count = 0;
      const ahead = log.catalog.blocks.slice(log.catalog.positionOf(from));
      const blocks = ahead.filter((block) => block.lastDeliverAt > now && block.lastSeq >= from);
      for (const { firstSeq, lastSeq } of blocks) {
        await scanColumns({ from: Math.max(from, firstSeq), to: lastSeq, filter }, ({ columns }, i) => {
          if ((columns.deliverAtOf(i) ?? 0) > now) count++;
          return true;
        });
      }
      return count;
    },

    async visitDueTimes(from, filter, visit) {
      const to = log.catalog.lastSeq;
      if (from > to) return;
      await reader.confirm(to);
      await log.scan(
        { from, to, filter, streaming: to - from > STREAMING_RANGE, onDamage: () => false },
        ({ columns }, i) => visit(columns.seqAt(i), columns.deliverAtOf(i) ?? 0),
      );
    },

    async visitEach(seqs, visitor) {
      if (seqs.size === 0) return;
      await reader.refreshTotals();
      await lookUpEach(log, seqs, visitor);
    },
  };
}

/** The most that the journals of so many consumers may take on disk. */
export function journalAllowance(policies: Policies, consumers: number): number {
  // Each consumer needs room for its journal, a replacement and some slack. Their folder takes one disk block.
  return consumers === 0 ? 0 : 4096 + consumers * 3 * journalBudget(policies);
}

function journalBudget(policies: Policies): number {
  return Math.floor(
    Math.max(
      4096,
      Math.min(
        journalBytesUnder(policies.storeMaxDiskBytes ?? Number.POSITIVE_INFINITY),
        (policies.diskBudget?.maxDiskBytes ?? Number.POSITIVE_INFINITY) / 128,
      ),
    ),
  );
}

/**
 * Removals by acks need no order among appends, so all that arrive before the first one has its turn in the queue
 * share its transaction. A `Coalescer` would close the set earlier, and take its place in the queue later.
 */
function gatheredRemovals(queue: WriteQueue): (seqs: number[]) => Promise<void> {
  let waiting: { seqs: number[]; done: Promise<void> } | undefined;
  return (seqs) => {
    if (!waiting) {
      const gathered: number[] = [];
      const close = (): void => {
        if (waiting?.seqs === gathered) waiting = undefined;
      };
      const done = queue.transact(async (transaction) => {
        close();
        for (const [from, to] of runsOf(gathered)) {
          await transaction.visit({ from, to }, (entry) => {
            transaction.remove(entry, false);
            return true;
          });
        }
      });
      waiting = { seqs: gathered, done: done.finally(close) };
    }
    for (const seq of seqs) waiting.seqs.push(seq);
    return waiting.done;
  };
}

function runsOf(seqs: readonly number[]): [number, number][] {
  const set = new RangeSet();
  for (const seq of seqs.toSorted((a, b) => a - b)) set.add(seq);
  const runs: [number, number][] = [];
  set.eachRun((first, last) => runs.push([first, last]));
  return runs;
}
