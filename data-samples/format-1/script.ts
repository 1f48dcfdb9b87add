// Writes to a store, and works out what it must then hold from what it was given, not by reading it back.

import { createHash } from "node:crypto";
import { describeMessage } from "../../spec/format/samples.js";

/** Text that does not compress. */
export const noisyText = (seed, length) =>
  createHash("shake256", { outputLength: length }).update(String(seed)).digest("base64").slice(0, length);

export class Script {
  store;
  now = Date.UTC(2026, 0, 1);
  trimmedBytes = 0;
  #streams = {};

  constructor(dir) {
    this.dir = dir;
  }

  async stream(name, config) {
    const stream = new ScriptedStream(this, await this.store.stream(name, config), config);
    this.#streams[name] = stream.expected;
    return stream;
  }

  expected() {
    return { now: this.now, trimmedBytes: this.trimmedBytes, streams: this.#streams };
  }
}

class ScriptedStream {
  #script;

  constructor(script, real, config) {
    this.#script = script;
    this.real = real;
    const clients = { messageIds: {}, batchIds: {}, stamps: [], cursors: {}, consumers: {} };
    this.expected = { id: real.id, config, lastSeq: 0, ...clients, messages: [] };
  }

  append(subject, data, options = {}) {
    this.#expect([{ subject, data, ...options }]);
    return this.real.append(subject, data, options);
  }

  batch(messages, options = {}) {
    const seqs = this.#expect(messages);
    if (options.id) this.expected.batchIds[options.id] = seqs;
    return this.real.appendBatch(messages, options);
  }

  async send(id, cursor, subject, data) {
    const producer = await this.real.producer({ id });
    this.#expect([{ subject, data }]);
    this.expected.cursors[id] = cursor;
    await producer.send(subject, data, { cursor });
    await producer.close();
  }

  restore(messages, lastSeq = messages.at(-1).seq) {
    this.expected.messages.push(...messages.map((each) => describeMessage({ ...each, batchLastSeq: each.seq })));
    this.expected.lastSeq = lastSeq;
    return this.real.restore(messages, { lastSeq });
  }

  delete(seq) {
    this.forget((message) => message.seq === seq);
    return this.real.delete(seq);
  }

  /** Says which messages a policy has removed. */
  forget(isRemoved) {
    this.expected.messages = this.expected.messages.filter((message) => !isRemoved(message));
  }

  #expect(messages) {
    const { expected } = this;
    const [firstSeq, lastSeq] = [expected.lastSeq + 1, expected.lastSeq + messages.length];
    this.#script.now += 7;
    for (const [at, message] of messages.entries()) {
      const seq = firstSeq + at;
      expected.messages.push(describeMessage({ ...message, seq, timestamp: this.#script.now, batchLastSeq: lastSeq }));
      if (message.id) expected.messageIds[message.id] = seq;
    }
    expected.lastSeq = lastSeq;
    return { firstSeq, lastSeq };
  }
}
