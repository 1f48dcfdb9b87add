// The entry point to consumers: the set of one stream's consumers, from the opening of the stream to its closing.

import type { Consumer, ConsumerConfig } from "../api/consumer.js";
import type { ConsumerStats, StreamStats } from "../api/store.js";
import type { Damage } from "../api/stream.js";
import { closedError, codeOf, quote, readOnlyError, StoreError } from "../message/errors.js";
import { checkName, checkNameIsDistinct, findName, NameSet } from "../message/names.js";
import { SubjectFilter } from "../message/subjects.js";
import { checkWorkqueueStart } from "../queue/rules.js";
import { isCorrupt } from "../util/bytes.js";
import { sameJson } from "../util/same-json.js";
import { Semaphore } from "../util/semaphore.js";
import { AckStates } from "./ack-states.js";
import { applyConfig, checkConsumerConfig, checkFitsWorkqueue, checkStart, type Settings } from "./config.js";
import { DurableConsumer } from "./consumer.js";
import type { Leases } from "./delivery/leases.js";
import { findDamage, noSuchConsumer, viewConsumer } from "./inspect.js";
import { Interest } from "./interest.js";
import { startAckState } from "./position.js";
import type { ConsumerSource } from "./source.js";
import type { AckState } from "./state/ack-state.js";
import type { Journal } from "./state/journal.js";
import { type Placeholder, placeholderRecord, replay, takeSnapshot } from "./state/records.js";

/** Creates, updates, deletes and repairs a stream's consumers, one such change at a time. */
export class ConsumerRegistry {
  /** Is told when a consumer has gone, and with it the need for room for its journal. */
  onDeleted: (() => void) | undefined;
  readonly ackStates = new AckStates();
  readonly #source: ConsumerSource;
  readonly #interest: Interest;
  readonly #loaded = new Map<string, DurableConsumer>();
  /** These consumers have a journal but no state in memory, for the reason given. */
  readonly #unloaded = new Map<string, "vacant" | "damaged" | "read-only">();
  readonly #nameSet = new NameSet();
  /** A crash came between the deletion of these consumers and the release of their messages. */
  readonly #halfDeleted: string[] = [];
  readonly #changes = new Semaphore();
  /** It is worked out again after a change that may have altered it. */
  #deadLetterStreams: Set<string> | undefined;
  #closing: Promise<void> | undefined;

  private constructor(source: ConsumerSource) {
    this.#source = source;
    this.#interest = new Interest(source, this.ackStates);
  }

  /** Loads every consumer, and changes nothing in the stream. A damaged journal does not stop it. */
  static async open(source: ConsumerSource): Promise<ConsumerRegistry> {
    const consumers = new ConsumerRegistry(source);
    try {
      await consumers.#loadAll();
    } catch (error) {
      await consumers.close().catch(() => {});
      throw error;
    }
    return consumers;
  }

  /** Finishes the removals that a crash interrupted. */
  async finishRemovals(): Promise<void> {
    const names = this.#halfDeleted.splice(0);
    const finishing = names.length > 0 ? this.#finishDeleting(names) : this.#interest.sweepAcked();
    await finishing.catch((error) => this.#source.report(error));
  }

  /** Returns each consumer's counts and backlog. It starts no consumer, and leaves out those that are damaged. */
  async stats(): Promise<Pick<StreamStats, "consumers" | "unmatched">> {
    const source = this.#source;
    const found: [string, ConsumerStats][] = [];
    const filters: string[] = [];
    for (const name of source.readOnly ? await source.journals.names() : [...this.#loaded.keys()]) {
      const loaded = this.#loaded.get(name);
      try {
        const consumer = loaded?.isStarted ? loaded.use() : await viewConsumer(source, name, {});
        filters.push(...[consumer.config.subjects ?? ">"].flat());
        const { pending, ackPending, exhausted, oldestTime } = await consumer.state();
        const oldestAgeMs = oldestTime === undefined ? 0 : Math.max(0, source.clock.now() - oldestTime);
        const counts = loaded?.counts ?? { delivered: 0, redelivered: 0, acked: 0, deadLettered: 0 };
        found.push([name, { ...counts, lag: pending + ackPending, oldestAgeMs, exhausted }]);
      } catch (error) {
        if (!isCorrupt(error) && codeOf(error) !== "NOT_FOUND") throw error;
      }
    }
    let unmatched = 0;
    if (source.retention === "workqueue" && !filters.includes(">")) {
      const filter = filters.length > 0 ? new SubjectFilter(filters) : undefined;
      for (const [subject, count] of await source.subjects()) if (!filter?.matches(subject)) unmatched += count;
    }
    // fromEntries defines properties rather than assigning them, so "__proto__" is only a consumer's name.
    return { consumers: Object.fromEntries(found), unmatched };
  }

  get count(): number {
    return this.#loaded.size + this.#unloaded.size;
  }

  get journalBytes(): number {
    return this.#source.journals.bytes;
  }

  /** The streams that the consumers send dead letters to. */
  get deadLetterStreams(): ReadonlySet<string> {
    this.#deadLetterStreams ??= new Set([...this.ackStates].flatMap(({ settings }) => settings.deadLetter ?? []));
    return this.#deadLetterStreams;
  }

  /** Whether a store that may write has a consumer of this name. */
  has(name: string): boolean {
    return this.#nameSet.find(name) !== undefined;
  }

  /** Tells whether an interest stream should keep a new message on this subject. */
  wants(subject: string): boolean {
    return this.ackStates.wants(subject);
  }

  /** Returns undefined if there is no such consumer, or its state is damaged. */
  leasesOf(name: string): Leases | undefined {
    return this.#closing ? undefined : this.#loaded.get(name)?.leases;
  }

  /** Opens a consumer, creating it if need be, and applies the fields given. */
  async consumer(asked: string, config?: ConsumerConfig): Promise<Consumer> {
    checkName(asked, "consumer");
    const given = checkConsumerConfig(config);
    return this.#inTurn(async () => {
      const source = this.#source;
      if (source.readOnly) {
        // The journals are listed, and not asked for the name, because a file system may ignore case.
        const found = findName(asked, await source.journals.names());
        if (found === undefined) throw noSuchConsumer(source, asked);
        return viewConsumer(source, found, given);
      }
      const name = this.#nameSet.find(asked) ?? asked;
      if (this.#unloaded.get(name) === "damaged") {
        const problem = `The state of the consumer ${quote(name)} in ${quote(source.journals.pathOf(name))} is damaged`;
        throw new StoreError("CORRUPT", `${problem}. Run repair or delete the consumer, then create it again.`);
      }
      const existing = this.#loaded.get(name);
      const settings = applyConfig(existing?.ackState.settings, given, source.streamName);
      if (existing && sameJson(settings, existing.ackState.settings)) return existing.use();
      if (source.retention === "workqueue") checkFitsWorkqueue(settings, this.#settingsBesides(name));
      if (!existing) return (await this.#create(name, settings)).use();
      await this.#update(name, existing, settings).finally(() => {
        this.#deadLetterStreams = undefined;
      });
      return existing.use();
    });
  }

  names(): Promise<string[]> {
    return this.#inTurn(async () =>
      (this.#source.readOnly ? await this.#source.journals.names() : this.#names()).sort(),
    );
  }

  /** Deletes a consumer, and returns whether it existed. */
  async delete(asked: string): Promise<boolean> {
    checkName(asked, "consumer");
    if (this.#source.readOnly) throw readOnlyError();
    return this.#inTurn(async () => {
      const name = this.#nameSet.find(asked);
      if (name === undefined) {
        // An earlier attempt may have unlinked the journal and then failed to sync the folder.
        if (this.#nameSet.alike(asked).length === 0) await this.#source.journals.delete(asked);
        return false;
      }
      const consumer = this.#loaded.get(name);
      const isInterest = this.#source.retention === "interest";
      await consumer?.close(noSuchConsumer(this.#source, name));
      try {
        // The placeholder commits the deletion, and tells the next opening to finish releasing the messages.
        if (isInterest) await this.#writePlaceholder(name, "deleted");
        else await this.#source.journals.delete(name);
      } catch (error) {
        // Only the disk can say whether the consumer still exists. Until it is read, no message may be removed.
        this.#keepUnloaded(name, "damaged");
        await this.#load(name).catch(() => {});
        throw error;
      }
      this.#forget(name);
      this.onDeleted?.();
      if (isInterest) await this.#finishDeleting([name]).catch((error) => this.#source.report(error));
      return true;
    });
  }

  retentionChanged(): Promise<void> {
    return this.#inTurn(() => this.#interest.sweep());
  }

  verify(): Promise<Damage[]> {
    return this.#inTurn(async () => [...(await this.#damaged()).values()]);
  }

  /**
   * Rewrites damaged journals, and returns the damage that lost a consumer's state. Such a consumer keeps its name, and
   * holds back removals until it is created again or deleted.
   */
  repair(): Promise<Damage[]> {
    return this.#inTurn(async () => {
      const lost: Damage[] = [];
      for (const [name, damage] of await this.#damaged()) {
        await this.#rewrite(name);
        if (damage.healable) this.#source.emit({ type: "healed", stream: this.#source.streamName, file: damage.file });
        else lost.push(damage);
      }
      for (const consumer of this.#loaded.values()) consumer.recheck();
      return lost;
    });
  }

  /** Writes every journal anew, except a damaged one, whose state only `repair` may give up. */
  rewriteAll(): Promise<void> {
    return this.#inTurn(async () => {
      // A creation or a deletion that failed halfway leaves a journal of which memory knows nothing.
      for (const name of await this.#source.journals.names()) {
        const isUnknown = this.#nameSet.alike(name).length === 0 || this.#unloaded.get(name) === "damaged";
        if (isUnknown && (await this.#load(name)) === "deleted") await this.#finishDeleting([name]);
      }
      for (const name of this.#names()) if (this.#unloaded.get(name) !== "damaged") await this.#rewrite(name);
    });
  }

  /** Finishes pending acks, ends waiting fetches and loops, and cancels every timer. */
  close(): Promise<void> {
    this.#closing ??= this.#inTurn(async () => {
      const closings = [...this.#loaded.values()].map((consumer) => consumer.close(closedError()));
      await Promise.allSettled(closings);
      await Promise.all(closings);
    });
    return this.#closing;
  }

  #inTurn<T>(change: () => Promise<T>): Promise<T> {
    return this.#closing ? Promise.reject(closedError()) : this.#changes.run(change);
  }

  #names(): string[] {
    return [...this.#loaded.keys(), ...this.#unloaded.keys()];
  }

  *#settingsBesides(name: string): Iterable<[string, Settings]> {
    for (const [other, { ackState }] of this.#loaded) if (other !== name) yield [other, ackState.settings];
  }

  async #loadAll(): Promise<void> {
    for (const name of await this.#source.journals.names()) {
      if (this.#source.readOnly) this.#unloaded.set(name, "read-only");
      else if ((await this.#load(name)) === "deleted") this.#halfDeleted.push(name);
    }
  }

  async #load(name: string): Promise<Placeholder | undefined> {
    let journal: Journal | undefined;
    try {
      const opened = await this.#source.journals.open(name);
      if (!opened) return void this.#forget(name);
      journal = opened.journal;
      const found = replay(name, opened.records);
      if (typeof found !== "string") return void this.#register(name, found, journal);
      await journal.close();
      if (found === "vacant") this.#keepUnloaded(name, found);
      else this.#forget(name);
      return found;
    } catch (error) {
      await journal?.close();
      if (!isCorrupt(error)) throw error;
      this.#keepUnloaded(name, "damaged");
      const damage = await findDamage(this.#source, name, false);
      if (damage) this.#source.emit({ type: "damage", stream: this.#source.streamName, damage });
      return undefined;
    }
  }

  async #create(name: string, settings: Settings): Promise<DurableConsumer> {
    checkNameIsDistinct(name, this.#nameSet.alike(name), "consumer");
    const ackState = await startAckState(this.#source, settings);
    const wasVacant = this.#unloaded.has(name);
    // The consumer's interest begins before its journal exists, or a message appended in between would be dropped.
    this.ackStates.add(ackState);
    let journal: Journal;
    try {
      journal = await this.#source.journals.create(name, takeSnapshot(ackState));
    } catch (error) {
      this.ackStates.delete(ackState);
      throw error;
    }
    const consumer = this.#register(name, ackState, journal);
    if (wasVacant) await this.#sweep();
    return consumer;
  }

  async #update(name: string, consumer: DurableConsumer, settings: Settings): Promise<void> {
    if (sameJson(settings.subjects, consumer.ackState.settings.subjects)) return consumer.update(settings);
    // Until the new filter is durable, a crash could bring back the old one.
    this.ackStates.unknown.add(name);
    try {
      await consumer.update(settings);
    } finally {
      this.ackStates.unknown.delete(name);
      await this.#sweep();
    }
  }

  async #reset(name: string, consumer: DurableConsumer, deliver: ConsumerConfig["deliver"]): Promise<void> {
    const start = deliver === undefined ? undefined : checkStart(deliver);
    return this.#inTurn(async () => {
      if (this.#loaded.get(name) !== consumer) throw noSuchConsumer(this.#source, name);
      if (this.#source.retention === "workqueue") checkWorkqueueStart(start);
      // Until the new position is durable, a crash could bring back the old one.
      this.ackStates.unknown.add(name);
      try {
        await consumer.reset(await startAckState(this.#source, consumer.ackState.settings, start));
      } finally {
        this.ackStates.unknown.delete(name);
      }
      await this.#sweep();
    });
  }

  #register(name: string, ackState: AckState, journal: Journal): DurableConsumer {
    const reset: Consumer["reset"] = (deliver) => this.#reset(name, consumer, deliver);
    const consumer = new DurableConsumer(name, this.#source, ackState, journal, this.ackStates, reset);
    this.#forget(name);
    this.#loaded.set(name, consumer);
    if (ackState.settings.deadLetter) this.#deadLetterStreams?.add(ackState.settings.deadLetter);
    this.#nameSet.add(name);
    this.ackStates.add(ackState);
    return consumer;
  }

  #keepUnloaded(name: string, why: "vacant" | "damaged"): void {
    this.#forget(name);
    this.#unloaded.set(name, why);
    this.#nameSet.add(name);
    this.ackStates.unknown.add(name);
  }

  #forget(name: string): void {
    const consumer = this.#loaded.get(name);
    if (consumer) this.ackStates.delete(consumer.ackState);
    if (consumer?.ackState.settings.deadLetter) this.#deadLetterStreams = undefined;
    this.#loaded.delete(name);
    this.#unloaded.delete(name);
    this.#nameSet.delete(name);
    this.ackStates.unknown.delete(name);
  }

  #sweep(): Promise<void> {
    return this.#interest.sweep().catch((error) => this.#source.report(error));
  }

  async #finishDeleting(names: string[]): Promise<void> {
    await this.#interest.sweep();
    for (const name of names) await this.#source.journals.delete(name);
  }

  async #writePlaceholder(name: string, placeholder: Placeholder): Promise<void> {
    await (await this.#source.journals.create(name, placeholderRecord(placeholder))).close();
  }

  async #rewrite(name: string): Promise<void> {
    const consumer = this.#loaded.get(name);
    if (consumer) return consumer.rewrite();
    await this.#writePlaceholder(name, "vacant");
    this.#keepUnloaded(name, "vacant");
  }

  async #damaged(): Promise<Map<string, Damage>> {
    const found = new Map<string, Damage>();
    for (const name of this.#source.readOnly ? await this.#source.journals.names() : this.#names()) {
      const damage = await findDamage(this.#source, name, this.#loaded.has(name));
      if (damage) found.set(name, damage);
    }
    return found;
  }
}
