import assert from "node:assert/strict";
import type { Stream } from "../../lib/api/stream.js";
import { FileStore } from "../../lib/index.js";
import {
  batchEnd,
  KEYS,
  messageAt,
  type Report,
  type Settings,
  STREAM_NAMES,
  type StreamName,
  storeOptions,
} from "./workload.js";

class StreamLedger {
  stored = 0;
  readonly #name: StreamName;
  readonly #mayBeGone = new Set<number>();
  readonly #gone = new Set<number>();
  readonly #acked = new Set<number>();

  constructor(name: StreamName) {
    this.#name = name;
  }

  note([fact, , firstSeq, lastSeq]: Report): void {
    if (fact === "stored" || fact === "delivered") this.stored = Math.max(this.stored, lastSeq);
    if (fact === "stored") return;
    for (let seq = firstSeq; seq <= lastSeq; seq++) {
      if (fact === "delivered") assert(!this.#acked.has(seq), `${this.#name} ${seq} was delivered after its ack`);
      ({ removing: this.#mayBeGone, delivered: this.#mayBeGone, removed: this.#gone, acked: this.#acked })[fact].add(
        seq,
      );
    }
  }

  async check(stream: Stream): Promise<void> {
    const name = this.#name;
    const live = new Set<number>();
    for await (const message of stream.read()) {
      const { seq, subject, key } = message;
      assert.deepEqual({ subject, key, data: message.text() }, messageAt(name, seq), `${name} ${seq} has changed`);
      assert(!this.#gone.has(seq), `${name} ${seq} came back after its removal`);
      assert(!live.has(seq), `${name} ${seq} is there twice`);
      live.add(seq);
    }
    const { lastSeq } = await stream.state();
    assert(lastSeq >= this.stored, `${name} ends at ${lastSeq}, but ${this.stored} was acknowledged`);
    assert(lastSeq === 0 || batchEnd(lastSeq) === lastSeq, `${name} ends at ${lastSeq}, inside a batch`);
    for (let seq = 1; seq <= lastSeq; seq++) {
      if (live.has(seq) || this.#gone.has(seq)) continue;
      const superseded = name === "TABLE" && seq + KEYS <= lastSeq;
      assert(superseded || this.#mayBeGone.has(seq), `${name} ${seq} is lost`);
      this.#gone.add(seq);
    }
    assert.deepEqual(await stream.verify(), { ok: true, damage: [] });
    this.stored = lastSeq;
  }
}

/** What one store has promised its writers, kept outside the store so that a crash cannot touch it. */
export class Ledger {
  readonly #streams = new Map(STREAM_NAMES.map((name) => [name, new StreamLedger(name)]));

  get messages(): number {
    return [...this.#streams.values()].reduce((total, stream) => total + stream.stored, 0);
  }

  note(report: Report): void {
    this.#streams.get(report[1])?.note(report);
  }

  /** Opens the store and throws at the first promise that it has broken. */
  async check(settings: Settings): Promise<void> {
    const store = await FileStore.open(settings.folder, storeOptions(settings));
    try {
      for (const [name, ledger] of this.#streams) await ledger.check(await store.stream(name));
    } finally {
      await store.close();
    }
  }
}
