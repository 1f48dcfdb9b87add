import type { Message } from "../../api/message.js";
import type { MessageReader, ReadOptions } from "../../api/stream.js";
import { codeOf } from "../../message/errors.js";
import { SubjectFilter } from "../../message/subjects.js";
import { checkReadOptions } from "../../stream/read/iterator.js";
import { refuseOptions, unsupported } from "./errors.js";
import { Feed } from "./feed.js";
import { type Incoming, toMessage } from "./incoming.js";
import type { Remote } from "./remote.js";
import { pause, persist } from "./waiting.js";

/** How many messages are asked of the leader at once. */
const WIDTH = 32;
const FOLLOW_WAIT_MS = 5000;
const POLL_MS = 100;

/** The sequences to read, lowest and highest, and the one filter that the server can apply. */
interface Span {
  low: number;
  high: number;
  filter: string | undefined;
}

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
    const span = await spanOf(remote, options);
    for await (const page of options.reverse ? backwards(remote, span) : forwards(remote, span, options)) {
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

async function spanOf(remote: Remote, options: ReadOptions): Promise<Span> {
  options.signal?.throwIfAborted();
  const { state } = await remote.info();
  const { from, to, reverse } = options;
  const isDescending = reverse && (from === undefined || to === undefined || from >= to);
  const [low = 1, high = Infinity] = isDescending ? [to, from] : [from, to];
  const since = options.since === undefined ? 1 : await remote.firstSeqSince(Number(options.since));
  const filters = [options.subjects ?? []].flat();
  return {
    low: Math.max(low, since, state.first_seq, 1),
    high: options.follow ? high : Math.min(high, state.last_seq),
    filter: filters.length === 1 ? filters[0] : undefined,
  };
}

async function* forwards(remote: Remote, span: Span, options: ReadOptions): AsyncGenerator<Incoming[]> {
  const { clock, closing } = remote.connection;
  const { follow, signal, since } = options;
  const { high, filter } = span;
  const feed = Feed.suits(remote) ? new Feed(remote, filter) : undefined;
  let next = span.low;
  let width = Math.min(WIDTH, options.limit ?? WIDTH);

  // The leader has the last word on what comes next. A short read is served by it alone.
  const askLeader = async (): Promise<Incoming[]> => {
    const first = await remote.next(next, filter);
    if (!first) return [];
    const page = await pageFrom(remote, first, Math.min(high, first.seq + width - 1));
    // Where few sequences live, asking for each in turn is wasted.
    width = Math.min(WIDTH, 2 * page.length);
    return page;
  };
  const step = async (): Promise<Incoming[] | undefined> => {
    const fed = next > span.low ? await feed?.take(next, 0, signal) : undefined;
    if (fed?.length) return fed;
    const end = follow && high < Infinity ? (await remote.info()).state.last_seq : 0;
    const asked = await askLeader();
    if (asked.length > 0) return asked;
    if (!follow || end >= high) return undefined;
    const awaited = await feed?.take(next, high < Infinity ? POLL_MS : FOLLOW_WAIT_MS, signal);
    if (!awaited) await pause(clock, POLL_MS, signal, closing);
    return awaited ?? [];
  };

  try {
    while (next <= high) {
      const page = await (follow ? persist(clock, signal, step) : step());
      if (!page) return;
      next = (page.at(-1)?.seq ?? next - 1) + 1;
      yield page.filter(({ seq, timestamp }) => seq <= high && timestamp >= Number(since ?? 0));
    }
  } catch (error) {
    // Closing is how a follower is meant to end.
    if (!follow || codeOf(error) !== "CLOSED") throw error;
  } finally {
    await feed?.close();
  }
}

// JetStream only looks forwards, so a gap is crossed by reaching back twice as far each time, then closing in.
async function* backwards(remote: Remote, span: Span): AsyncGenerator<Incoming[]> {
  let reach = WIDTH;
  for (let { high } = span; high >= span.low; ) {
    const start = Math.max(span.low, high - reach + 1);
    const first = await remote.next(start, span.filter);
    if (!first || first.seq > high) {
      [high, reach] = [start - 1, reach * 2];
    } else if (high - first.seq >= WIDTH) {
      reach = Math.ceil((high - first.seq) / 2);
    } else {
      yield (await pageFrom(remote, first, high)).reverse();
      [high, reach] = [start - 1, WIDTH];
    }
  }
}

async function pageFrom(remote: Remote, first: Incoming, high: number): Promise<Incoming[]> {
  const rest = Array.from({ length: Math.max(0, high - first.seq) }, (_, i) => remote.get(first.seq + 1 + i));
  return [first, ...(await Promise.all(rest)).filter((message) => message !== undefined)];
}
