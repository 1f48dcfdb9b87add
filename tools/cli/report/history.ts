// Finds how long a stream keeps its messages and how fast they come, from its timestamps and sequences.

import { stat } from "node:fs/promises";
import { join } from "node:path";
import type { Message, Stream, StreamConfig, StreamState } from "../../../lib/index.js";
import { StoreError } from "../internal.js";
import { DAY_MS } from "./model.js";

/** Why a stream's timestamps give no pace. */
export type NoPace = "empty" | "damaged" | "future" | "idle" | "short" | "uneven";

export interface Pace {
  messagesPerDay: number;
  /** The length of the history that it was taken from. */
  days: number;
  /** That history is older than the stream's folder, so the messages did not arrive here when they say. */
  isImported: boolean;
  /** The longest `ttlMs` of the messages that were looked at, if they all had one. */
  ttlMs?: number;
}

export interface History {
  config: Readonly<StreamConfig>;
  /** The age of the oldest message. */
  keptDays?: number;
  /** Whether its first messages have been removed. */
  hasLostOldest: boolean;
  /** The share of the sequences from its first message to its last that still have a message. */
  liveShare: number;
  pace: Pace | NoPace;
}

// A week evens out nights and weekends. It is looked at in as many slices as it has days.
const WINDOW_DAYS = 7;
const SLICES = 7;
// This is a little under a day, so that a stream whose messages expire after one day has enough.
const LEAST_DAYS = 0.9;
// A long weekend does not make a stream idle.
const IDLE_DAYS = 3;
const MOST_IN_TWO_SLICES = 2 / 3;
const CLOCK_SLACK_MS = 3_600_000;

/** It reads one message for each slice of the window, however large the stream is. */
export async function historyOf(stream: Stream, dir: string, now: number): Promise<History> {
  const { config } = stream;
  try {
    const state = await stream.state();
    const { messages, firstSeq, lastSeq, firstTime } = state;
    return {
      config,
      keptDays: firstTime === undefined ? undefined : Math.max(0, now - firstTime) / DAY_MS,
      hasLostOldest: firstSeq > 1,
      liveShare: messages / Math.max(1, lastSeq + 1 - firstSeq),
      pace: await paceOf(stream, state, dir, now),
    };
  } catch (error) {
    if (!(error instanceof StoreError) || error.code !== "CORRUPT") throw error;
    return { config, hasLostOldest: false, liveShare: 1, pace: "damaged" };
  }
}

async function paceOf(stream: Stream, state: StreamState, dir: string, now: number): Promise<Pace | NoPace> {
  const { messages, lastSeq, firstTime, lastTime } = state;
  // Messages that cannot be read are not counted, so only a read tells an empty stream from a damaged one.
  if (messages === 0) return firstSince(stream, 0).then(() => "empty");
  if (firstTime === undefined || lastTime === undefined) return "damaged";
  if (lastTime > now + CLOCK_SLACK_MS) return "future";
  if (now - lastTime > IDLE_DAYS * DAY_MS) return "idle";
  const start = Math.max(firstTime, now - WINDOW_DAYS * DAY_MS);
  const days = (now - start) / DAY_MS;
  if (days < LEAST_DAYS) return "short";

  const firsts: (Message | undefined)[] = [];
  for (let slice = 0; slice < SLICES; slice++)
    firsts.push(await firstSince(stream, Math.floor(start + ((now - start) * slice) / SLICES)));
  const seqs = [...firsts.map((message) => Math.min(message?.seq ?? Infinity, lastSeq + 1)), lastSeq + 1];
  const [busiest, next] = firsts.map((_, at) => seqs[at + 1] - seqs[at]).sort((a, b) => b - a);
  const count = lastSeq + 1 - seqs[0];
  if (busiest + next >= count * MOST_IN_TWO_SLICES) return "uneven";

  const { birthtimeMs } = await stat(join(dir, "streams", stream.name));
  const ttlMs = Math.max(...firsts.flatMap((message) => (message ? (message.ttlMs ?? Infinity) : [])));
  const isImported = start < birthtimeMs - CLOCK_SLACK_MS;
  return { messagesPerDay: count / days, days, isImported, ttlMs: ttlMs < Infinity ? ttlMs : undefined };
}

async function firstSince(stream: Stream, since: number): Promise<Message | undefined> {
  for await (const message of stream.read({ since, limit: 1 })) return message;
  return undefined;
}
