// `mirror`: copies a local stream into another, each message once and in order.

import type { Message } from "../../api/message.js";
import type { Job, MessageStream, Stream } from "../../api/stream.js";
import { systemClock } from "../../disk/clock.js";
import { codeOf, quote, StoreError } from "../../message/errors.js";
import {
  boolean,
  callback,
  checkOptions,
  checkValue,
  integer,
  type Rules,
  rule,
  signal,
} from "../../message/options.js";
import { pause } from "../../util/alarm.js";
import { NatsStream } from "../cluster/stream.js";
import { backoffMs } from "../cluster/waiting.js";
import { AnyTarget } from "./any-target.js";
import { ClusterTarget } from "./cluster-target.js";
import type { MirrorTarget, Origin, Position } from "./target.js";

/** Options of `mirror`. Progress is counted in the source's sequences. */
export interface MirrorOptions extends Job {
  /** Goes on copying new messages until `signal` aborts or the source's store closes. */
  follow?: boolean | undefined;
  /** How long to keep trying a target that does not answer. Default 30,000; with `follow`, for ever. */
  outageMs?: number | undefined;
}

const WINDOW_MESSAGES = 256;
const WINDOW_BYTES = 1024 * 1024;
const RULES: Rules<MirrorOptions> = { follow: boolean, outageMs: integer(0), onProgress: callback, signal };
const LOCAL_STREAM = rule("a stream of a FileStore", (value) => typeof (value as Stream)?.id === "string");
const STREAM = rule("a stream", (value) => typeof (value as MessageStream)?.appendBatch === "function");
const MAY_PASS = ["IO", "BACKPRESSURE", "WRONG_LAST_SEQ"];
const MAY_PASS_IN_TIME = ["STREAM_FULL", "DISK_FULL"];

/**
 * Copies a local stream's messages into another stream, each once and in order. It goes on from what the target
 * holds, after a kill or an outage of any length. Nothing else may append to the target meanwhile.
 */
export async function mirror(from: Stream, to: MessageStream, options: MirrorOptions = {}): Promise<void> {
  checkValue(from, LOCAL_STREAM, "source of mirror");
  checkValue(to, STREAM, "target of mirror");
  checkOptions(options, RULES, "the options of mirror");
  if ((to as Stream).id === from.id) {
    throw new StoreError("INVALID_ARGUMENT", "A stream cannot mirror itself. Pass another as the target.");
  }
  const { follow, signal, onProgress } = options;
  const copier = new Copier(to instanceof NatsStream ? new ClusterTarget(to, from) : new AnyTarget(to, from), options);
  const { sourceSeq: start, origin } = await copier.copy([]);
  const { lastSeq } = await from.state();
  if (start > lastSeq || (origin && (await hasDiverged(from, origin)))) {
    const found = start > lastSeq ? `ends at ${lastSeq}` : "now has other messages there";
    const problem = `${quote(to.name)} holds copies up to sequence ${start}, but ${quote(from.name)} ${found}`;
    throw new StoreError("INVALID_ARGUMENT", `${problem}, as after a restore from a backup. Mirror into a new stream.`);
  }

  onProgress?.(start, lastSeq);
  const range = follow ? { follow } : { to: lastSeq };
  for await (const batch of from.read({ from: start + 1, ...range, signal }).batches()) {
    for (const window of windowsOf(batch)) {
      const { sourceSeq: done } = await copier.copy(window);
      onProgress?.(done, Math.max(done, follow ? (await from.state()).lastSeq : lastSeq));
    }
  }
  signal?.throwIfAborted();
  if (!follow) onProgress?.(lastSeq, lastSeq);
}

/**
 * Whether the source has used the sequences up to a copy's origin again. Timestamps never decrease, so an earlier
 * message tells too, if the one that was copied has been removed.
 */
async function hasDiverged(source: Stream, origin: Origin): Promise<boolean> {
  for await (const { seq, timestamp } of source.read({ from: origin.seq, reverse: true, limit: 1, onDamage() {} }))
    return seq === origin.seq ? timestamp !== origin.timestamp : timestamp > origin.timestamp;
  return false;
}

/** Gets messages into the target through lost answers, elections and outages. */
class Copier {
  readonly #clock = systemClock();
  readonly #target: MirrorTarget;
  readonly #options: MirrorOptions;
  /** Unknown at first, and after any failure. */
  #position: Position | undefined;

  constructor(target: MirrorTarget, options: MirrorOptions) {
    this.#target = target;
    this.#options = options;
  }

  /** Stores those of the messages that the target lacks. Returns how far it has then come. */
  async copy(messages: Message[]): Promise<Position> {
    const { follow, signal, outageMs = follow ? Infinity : 30_000 } = this.#options;
    const deadline = this.#clock.now() + outageMs;
    for (let failures = 0; ; failures++) {
      signal?.throwIfAborted();
      try {
        return await this.#attempt(messages);
      } catch (error) {
        this.#position = undefined;
        const code = codeOf(error) ?? "";
        const mayPass = MAY_PASS.includes(code) || (follow && MAY_PASS_IN_TIME.includes(code));
        if (!mayPass || this.#clock.now() >= deadline) throw error;
        await pause(this.#clock, backoffMs(failures), signal);
      }
    }
  }

  async #attempt(messages: Message[]): Promise<Position> {
    const at = this.#position ?? (await this.#target.position());
    const lacking = messages.filter(({ seq }) => seq > at.sourceSeq);
    if (lacking.length > 0) await this.#target.store(lacking, at);
    this.#position = {
      ...at,
      targetSeq: at.targetSeq + lacking.length,
      sourceSeq: lacking.at(-1)?.seq ?? at.sourceSeq,
    };
    return this.#position;
  }
}

function* windowsOf(messages: Message[]): Generator<Message[]> {
  let [start, bytes] = [0, 0];
  for (let end = 1; end <= messages.length; end++) {
    bytes += messages[end - 1].data.length;
    if (end < messages.length && end - start < WINDOW_MESSAGES && bytes < WINDOW_BYTES) continue;
    yield messages.slice(start, end);
    [start, bytes] = [end, 0];
  }
}
