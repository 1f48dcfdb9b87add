// Appends messages and atomic batches to a stream on the cluster, and tells duplicates from refusals.

import { randomUUID } from "node:crypto";
import type { NewMessage } from "../../api/message.js";
import type { AppendResult, BatchResult } from "../../api/producer.js";
import { quote, StoreError } from "../../message/errors.js";
import { pause } from "../../util/alarm.js";
import { escapeValue, MESSAGE_ID, OURS, OWN_ID_PREFIX, TIME_TO_LIVE } from "../envelope.js";
import { SCHEDULE } from "../schedules.js";
import type { Outgoing } from "./connection.js";
import { REFUSED, refusalOf, unsupported } from "./errors.js";
import { mayNeedRoom, withRoom } from "./full-bucket.js";
import { toMessage } from "./incoming.js";
import { Outbox } from "./outbox.js";
import {
  checkSize,
  EXPECT_LAST_ID,
  EXPECT_LAST_SEQ,
  EXPECT_LAST_SUBJECT_SEQ,
  EXPECT_ON_SUBJECT,
  ROLLUP,
  toOutgoing,
} from "./outgoing.js";
import type { Remote } from "./remote.js";
import { checkRollup, mayMisplaceConsumers } from "./server-faults.js";
import { type Feature, withFeature } from "./settings.js";
import { backoffMs } from "./waiting.js";

const MAX_BATCH_MESSAGES = 1000;
const MAX_WAITS_FOR_ORIGINAL = 4;

/** An update that turns a feature on. The appends behind it in the outbox fail if it has. */
interface Enabling {
  failure?: unknown;
}

/** Appends to one stream on the cluster. Each call has taken its place in the order by the time it returns. */
export class Publisher {
  readonly outbox = new Outbox();
  readonly #remote: Remote;
  readonly #doing: string;
  readonly #enablings = new Map<Feature, Enabling>();
  #posted = 0;

  constructor(remote: Remote) {
    this.#remote = remote;
    this.#doing = remote.doing("appending to");
  }

  /** Called when the stream has just been created, perhaps again. */
  startAfresh(): void {
    this.#posted = 0;
  }

  append(message: NewMessage): Promise<AppendResult> {
    return this.send(toOutgoing(this.#remote, message));
  }

  send(message: Outgoing): Promise<AppendResult> {
    return this.#post([message], () => this.#publish(message));
  }

  /** `retryIds` mark the messages at their places, where those have no id, so that a retry is known. */
  appendBatch(messages: NewMessage[], retryIds: string[]): Promise<BatchResult> {
    const batch = messages.map((message) => toOutgoing(this.#remote, message));
    retryIds.forEach((retryId, index) => {
      const { headers } = batch[index];
      if (!headers.has(MESSAGE_ID)) headers.set(MESSAGE_ID, [OWN_ID_PREFIX + escapeValue(retryId)]);
    });
    if (batch.length === 1) {
      return this.send(batch[0]).then(({ seq, duplicate }) => ({ firstSeq: seq, lastSeq: seq, duplicate }));
    }
    this.#remote.connection.require(12, "an atomic batch");
    if (batch.length > MAX_BATCH_MESSAGES) throw unsupported("a batch of over 1,000 messages", "Split it");

    hoistExpectations(batch);
    const id = randomUUID();
    batch.forEach(({ headers }, index) => {
      const rest = batch.length - 1 - index;
      headers.set("Nats-Batch-Id", [id]).set("Nats-Batch-Sequence", [String(index + 1)]);
      headers.set(rest > 0 ? OURS.batchRest : "Nats-Batch-Commit", [String(rest || 1)]);
    });
    return this.#post(batch, () => this.#publishBatch(batch));
  }

  #post<T>(messages: Outgoing[], publish: () => Promise<T>): Promise<T> {
    this.#remote.connection.checkOpen();
    const bytes = messages.reduce((sum, message) => sum + checkSize(this.#remote, message), 0);
    // A replicated stream refuses to check a subject's sequence while an append to that subject is in flight.
    const waits =
      this.#remote.config.num_replicas > 1 && messages.some(({ headers }) => headers.has(EXPECT_LAST_SUBJECT_SEQ));
    const enablings = featuresOf(messages).map((feature) => this.#enable(feature));
    // The first append may have to be repeated until a new stream or subject is heard, so the second waits for it.
    const place = this.#posted++;
    const checked = mayMisplaceConsumers(this.#remote, messages)
      ? () => checkRollup(this.#remote).then(publish)
      : publish;
    const attempt = mayNeedRoom(this.#remote, messages) ? () => withRoom(this.#remote, messages, checked) : checked;
    // A later append must not overtake one that takes several requests.
    const turn = attempt !== publish ? "alone" : waits || place === 1 ? "after" : "together";
    return this.outbox.post(bytes, turn, () => {
      const failure = enablings.find((each) => each?.failure)?.failure;
      if (failure) return Promise.reject(failure);
      const answer = place === 0 ? this.#remote.connection.onceHeard(attempt) : attempt();
      return this.#remote.getter.noteAppend(bytes, answer);
    });
  }

  /** A stream may be older than its server, and schedules restrict a stream, so a feature is turned on at first use. */
  #enable(feature: Feature): Enabling | undefined {
    if (this.#remote.config[feature] || this.#enablings.has(feature)) return this.#enablings.get(feature);
    const enabling: Enabling = {};
    void this.outbox.post(0, "alone", async () => {
      try {
        await this.#remote.reconfigure((config) => withFeature(config, feature));
      } catch (error) {
        enabling.failure = error;
      }
      this.#enablings.delete(feature);
    });
    this.#enablings.set(feature, enabling);
    this.#posted = 0;
    return enabling;
  }

  async #publish(message: Outgoing): Promise<AppendResult> {
    try {
      return await this.#ask(message);
    } catch (error) {
      // Newer servers check an unreplicated stream's expectations before its duplicates. Ours is the other order.
      const mayBeDuplicate = refusalOf(error) === REFUSED.wrongLastSeq && this.#remote.config.num_replicas === 1;
      const seq = mayBeDuplicate ? await this.#originalOf(message) : undefined;
      if (seq === undefined) throw error;
      return { seq, duplicate: true };
    }
  }

  async #publishBatch(batch: Outgoing[]): Promise<BatchResult> {
    try {
      for (const message of batch.slice(0, -1)) this.#remote.connection.tell(message, this.#doing);
      const { seq } = await this.#ask(batch[batch.length - 1]);
      return { firstSeq: seq - batch.length + 1, lastSeq: seq, duplicate: false };
    } catch (error) {
      const isDuplicate = refusalOf(error) === REFUSED.duplicateInBatch;
      const original = isDuplicate ? await this.#originalBatchOf(batch) : undefined;
      if (!original) throw error;
      return original;
    }
  }

  async #ask(message: Outgoing): Promise<AppendResult> {
    const { connection, name } = this.#remote;
    for (let waits = 0; waits <= MAX_WAITS_FOR_ORIGINAL; waits++) {
      const answer = await connection
        .ask<{ stream?: string; seq: number; duplicate?: boolean }>(message, this.#doing)
        .catch((error) => {
          if (refusalOf(error) !== REFUSED.duplicateInFlight) throw error;
          return { stream: name, seq: 0, duplicate: true };
        });
      if (answer.stream !== name) {
        const problem = `A message for ${quote(name)} was answered by ${quote(answer.stream)}, which may have stored it`;
        throw new StoreError("IO", `${problem}. The stream's subjects have changed: open it again.`);
      }
      if (answer.seq > 0) return { seq: answer.seq, duplicate: answer.duplicate === true };
      // A duplicate of a message that is still being replicated, and so has no sequence yet.
      await pause(connection.clock, backoffMs(waits));
    }
    const problem = `JetStream knows this message's id but gives no sequence for it, while ${this.#doing}`;
    throw new StoreError("IO", `${problem}. Try again; if a message with this id was refused, use a new id.`);
  }

  /** Asks where a message's id is stored. The probe expects an id that none has, so it is never stored itself. */
  async #originalOf({ subject, headers }: Outgoing): Promise<number | undefined> {
    const id = headers.get(MESSAGE_ID);
    if (!id) return undefined;
    const probe = new Map([
      [MESSAGE_ID, id],
      [EXPECT_LAST_ID, [randomUUID()]],
      // A replicated stream remembers the id of a message that fails only the check above.
      ...(this.#remote.config.num_replicas > 1 ? [[EXPECT_LAST_SEQ, [String(Number.MAX_SAFE_INTEGER)]]] : []),
    ] as [string, string[]][]);
    try {
      return (await this.#ask({ subject, data: new Uint8Array(), headers: probe })).seq;
    } catch (error) {
      if ((error as StoreError).code === "WRONG_LAST_SEQ") return undefined;
      throw error;
    }
  }

  /** JetStream refuses a batch that holds a known id, without saying which or where. */
  async #originalBatchOf(batch: Outgoing[]): Promise<BatchResult | undefined> {
    const firstSeq = await this.#originalOf(batch[0]);
    if (firstSeq === undefined) return undefined;
    if (batch[0].headers.get(MESSAGE_ID)?.[0].startsWith(OWN_ID_PREFIX)) {
      const original = await this.#remote.get(firstSeq);
      const lastSeq = original ? toMessage(original).batchLastSeq : firstSeq + batch.length - 1;
      return { firstSeq, lastSeq, duplicate: true };
    }
    const seqs = await Promise.all(batch.map((message) => this.#originalOf(message)));
    const isSame = seqs.every((seq, index) => seq === firstSeq + index);
    return isSame ? { firstSeq, lastSeq: firstSeq + batch.length - 1, duplicate: true } : undefined;
  }
}

function featuresOf(messages: Outgoing[]): Feature[] {
  const features: Feature[] = messages.length > 1 ? ["allow_atomic"] : [];
  if (messages.some(({ headers }) => headers.has(TIME_TO_LIVE))) features.push("allow_msg_ttl");
  if (messages.some(({ headers }) => headers.has(SCHEDULE))) features.push("allow_msg_schedules");
  return features;
}

// Expectations see the state before the batch, so each may move to the first message on which JetStream accepts it.
function hoistExpectations(batch: Outgoing[]): void {
  const firstOnSubject = new Map<string, Outgoing>();
  const hoist = (name: string, from: Outgoing, to: Outgoing): void => {
    const expected = from.headers.get(name);
    if (!expected || from === to) return;
    if ((to.headers.get(name) ?? expected)[0] !== expected[0]) {
      throw unsupported("a batch whose expectations contradict each other", "Give each expectation one value");
    }
    from.headers.delete(name);
    to.headers.set(name, expected);
  };
  for (const message of batch) {
    const first = firstOnSubject.get(message.subject) ?? message;
    firstOnSubject.set(message.subject, first);
    hoist(EXPECT_LAST_SEQ, message, batch[0]);
    hoist(EXPECT_LAST_SUBJECT_SEQ, message, first);
    hoist(EXPECT_ON_SUBJECT, message, first);
    if (message !== first && message.headers.has(ROLLUP)) {
      throw unsupported("a rollup after another message on its subject in one batch", "Leave the earlier message out");
    }
  }
}
