// Implements `read` on a stream of the cluster.

import type { StreamState } from "@nats-io/jetstream";
import type { Message } from "../../api/message.js";
import type { MessageReader, ReadOptions } from "../../api/stream.js";
import { SubjectFilter } from "../../message/subjects.js";
import { boundsOf, checkReadOptions } from "../../stream/read/cursor.js";
import { refuseOptions, unsupported } from "./errors.js";
import { type Incoming, toMessage } from "./incoming.js";
import { newestPerSubject } from "./newest.js";
import { backwards, forwards, type Span } from "./pages.js";
import type { Remote } from "./remote.js";

/** Reads a stream on the cluster. Bad options are reported by a loop's first step. */
export function readRemote(remote: Remote, options: ReadOptions): MessageReader {
  async function* batches(): AsyncGenerator<Message[]> {
    checkReadOptions(options);
    refuseOptions(options, { onDamage: "It drops damaged messages without a word, so leave the option out" });
    if (options.onGap === "throw") throw unsupported('onGap: "throw"', "Compare your position with state().firstSeq");
    const filter = options.subjects === undefined ? undefined : new SubjectFilter(options.subjects);
    const wanted = ({ subject, key }: Message): boolean =>
      (filter?.matches(subject) ?? true) && (options.key === undefined || key === options.key);
    let left = options.limit ?? Infinity;
    if (left === 0) return;
    for await (const page of pagesOf(remote, options)) {
      options.signal?.throwIfAborted();
      const batch = page.map(toMessage).filter(wanted).slice(0, left);
      if (batch.length > 0) yield batch;
      left -= batch.length;
      if (left === 0) return;
    }
  }

  return {
    batches,
    async *[Symbol.asyncIterator]() {
      for await (const batch of batches()) {
        for (const message of batch) {
          options.signal?.throwIfAborted();
          yield message;
        }
      }
    },
  };
}

async function* pagesOf(remote: Remote, options: ReadOptions): AsyncGenerator<Incoming[]> {
  options.signal?.throwIfAborted();
  const { state } = await remote.info();
  const span = await spanOf(remote, options, state);
  const present = { ...span, high: Math.min(span.high, state.last_seq) };
  if (options.lastPerSubject) yield* newestPerSubject(remote, span, present.high, options);
  else if (options.reverse) yield* backwards(remote, present);
  else yield* forwards(remote, options.follow ? span : present, options);
}

/** The range that the options ask for, which may reach past the stream's present end. */
async function spanOf(remote: Remote, options: ReadOptions, state: StreamState): Promise<Span> {
  const [low = 1, high = Infinity] = boundsOf(options);
  const since = options.since === undefined ? 1 : await remote.firstSeqSince(Number(options.since));
  const until = Math.floor(Number(options.until ?? Infinity));
  const tooLate = Date.parse(state.last_ts) > until ? await remote.firstSeqSince(until + 1) : Infinity;
  const filters = [options.subjects ?? []].flat();
  return {
    low: Math.max(low, since, state.first_seq, 1),
    high: Math.min(high, tooLate - 1),
    filter: filters.length === 1 ? filters[0] : undefined,
  };
}
