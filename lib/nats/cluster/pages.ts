// Walks a range of a stream on the cluster, forwards or backwards, a page of messages at a time.

import type { ReadOptions } from "../../api/stream.js";
import { codeOf } from "../../message/errors.js";
import { pause } from "../../util/alarm.js";
import type { Incoming } from "./incoming.js";
import type { Remote } from "./remote.js";
import { TemporaryReader } from "./temporary-reader.js";
import { persist } from "./waiting.js";

/** How many messages are asked of the leader at once. */
export const WIDTH = 32;
const FOLLOW_WAIT_MS = 5000;
const POLL_MS = 100;

/** The sequences to read, lowest and highest, and the one filter that the server can apply. */
export interface Span {
  low: number;
  high: number;
  filter: string | undefined;
}

export async function* forwards(remote: Remote, span: Span, options: ReadOptions): AsyncGenerator<Incoming[]> {
  const { clock, closing } = remote.connection;
  const { follow, signal, since } = options;
  const until = Number(options.until ?? Infinity);
  const { high, filter } = span;
  const temporary = TemporaryReader.suits(remote) ? new TemporaryReader(remote, filter) : undefined;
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
    const taken = next > span.low ? await temporary?.take(next, 0, signal) : undefined;
    if (taken?.length) return taken;
    const end = follow && high < Infinity ? (await remote.info()).state.last_seq : 0;
    const leftMs = until + 1 - clock.now();
    const asked = await askLeader();
    if (asked.length > 0) return asked;
    if (!follow || end >= high || leftMs <= 0) return undefined;
    const awaited = await temporary?.take(next, Math.min(leftMs, high < Infinity ? POLL_MS : FOLLOW_WAIT_MS), signal);
    if (!awaited) await pause(clock, POLL_MS, signal, closing);
    return awaited ?? [];
  };

  try {
    while (next <= high) {
      const page = await (follow ? persist(clock, signal, step) : step());
      if (!page) return;
      next = (page.at(-1)?.seq ?? next - 1) + 1;
      yield page.filter(({ seq, timestamp }) => seq <= high && timestamp >= Number(since ?? 0) && timestamp <= until);
      if (page.some(({ timestamp }) => timestamp > until)) return;
    }
  } catch (error) {
    // Closing is how a follower is meant to end.
    if (!follow || codeOf(error) !== "CLOSED") throw error;
    remote.connection.checkNotLost();
  } finally {
    await temporary?.close();
  }
}

// JetStream only looks forwards, so a gap is crossed by reaching back twice as far each time, then closing in.
export async function* backwards(remote: Remote, span: Span): AsyncGenerator<Incoming[]> {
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

/** The newest match. Without a filter, an older server looks only at the last sequence, whose message may be gone. */
export async function newestMatch(remote: Remote, filter = ">"): Promise<Incoming | undefined> {
  const found = await remote.last(filter);
  if (found || filter !== ">") return found;
  const { first_seq, last_seq } = (await remote.info()).state;
  for await (const [newest] of backwards(remote, { low: Math.max(1, first_seq), high: last_seq, filter }))
    return newest;
  return undefined;
}

async function pageFrom(remote: Remote, first: Incoming, high: number): Promise<Incoming[]> {
  const rest = Array.from({ length: Math.max(0, high - first.seq) }, (_, i) => remote.get(first.seq + 1 + i));
  return [first, ...(await Promise.all(rest)).filter((message) => message !== undefined)];
}
