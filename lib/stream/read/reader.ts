// The read path of a stream, apart from iteration: single messages, totals and counts by subject.

import type { Message } from "../../api/message.js";
import type { StreamState } from "../../api/stream.js";
import { nowForCaller } from "../../disk/clock.js";
import { ReadOnlyLog } from "../../log/read-only-log.js";
import type { CatalogView } from "../../log/views.js";
import type { SubjectFilter } from "../../message/subjects.js";
import { firstWhere } from "../../util/search.js";
import type { StreamContext, WriteQueue } from "../context.js";
import { Followers } from "./followers.js";
import { type PageSource, readAtOnce, readPage } from "./page.js";
import { Subscriptions } from "./subscriptions.js";

// A writer would have to replace files under this many looks running. The last look may then count expired messages.
const MAX_LOOKS = 20;

/** Answers questions about a stream. Every answer counts the appends acknowledged so far, and is durable. */
export class Reader implements PageSource {
  readonly stream: StreamContext;
  readonly subscriptions: Subscriptions;
  readonly followers: Followers;
  readonly #queue: WriteQueue;
  #expiring: Promise<void> | undefined;
  /** No live message lies below this sequence. */
  #firstSeq = 0;
  /** The first live message, which stays so until the catalog that it was found in has had another removal. */
  #first: { seq: number; time: number; catalog: CatalogView; removalCount: number } | undefined;

  constructor(stream: StreamContext, queue: WriteQueue) {
    this.stream = stream;
    this.#queue = queue;
    this.subscriptions = new Subscriptions(stream.log);
    this.followers = new Followers(stream, queue, this.subscriptions);
  }

  /** It makes no promise for a message that can be read without waiting, as most can. */
  get(seq: number): Message | Promise<Message | undefined> {
    return this.catchUp()?.then(() => this.#getCaughtUp(seq)) ?? this.#getCaughtUp(seq);
  }

  #getCaughtUp(seq: number): Message | Promise<Message | undefined> {
    return readAtOnce(this.stream, seq) ?? readPage(this, {}, seq, seq, 1).then(({ messages }) => messages[0]);
  }

  async last(filter: SubjectFilter | undefined, key: string | undefined): Promise<Message | undefined> {
    const { log, policies } = this.stream;
    const behind = this.catchUp();
    if (behind) await behind;
    // Older messages expire with the newest of their subject or compacted key, though no sweep has removed them yet.
    const takesOlder = key === undefined ? policies.expiry.markerTtlMs : policies.compaction;
    const endsAtExpired = filter?.literal !== undefined && takesOlder !== undefined;
    // If nothing is found, what was the newest may have been replaced during the search.
    for (let searchedTo = 0; searchedTo < log.catalog.lastSeq; ) {
      const { lastSeq } = log.catalog;
      const { messages } = await readPage(
        this,
        { reverse: true, filter, key, endsAtExpired },
        lastSeq,
        searchedTo + 1,
        1,
      );
      if (messages.length > 0) return messages[0];
      searchedTo = lastSeq;
    }
    await this.confirm(0);
    return undefined;
  }

  async subjects(filter: SubjectFilter | undefined): Promise<Map<string, number>> {
    const { log } = this.stream;
    const counts = await this.withExactTotals(() => this.#queue.exclusive(() => log.subjects(filter)));
    await this.confirm(log.catalog.lastSeq);
    return counts;
  }

  state(): Promise<StreamState> {
    return this.withExactTotals(() => this.#state());
  }

  /** Runs `look` after `refreshTotals`, and again if a read-only log reloaded meanwhile, which undoes its expiry. */
  async withExactTotals<T>(look: () => Promise<T>): Promise<T> {
    const { log } = this.stream;
    for (let looks = 1; ; looks++) {
      await this.refreshTotals();
      const { catalog } = log;
      const answer = await look();
      if (log.catalog === catalog || looks === MAX_LOOKS) return answer;
    }
  }

  async #state(): Promise<StreamState> {
    const { log } = this.stream;
    let state: StreamState | undefined;
    // The totals are taken in the same instant as the first message is seen.
    const take = (firstSeq: number, firstTime?: number): false => {
      const { catalog } = log;
      const { messages, bytes, lastSeq, active, removalCount } = catalog;
      if (firstTime !== undefined) this.#first = { seq: firstSeq, time: firstTime, catalog, removalCount };
      state = { messages, bytes, firstSeq, lastSeq };
      if (firstTime !== undefined) state.firstTime = firstTime;
      if (lastSeq > 0) state.lastTime = active.lastTime;
      return false;
    };
    for (let from = log instanceof ReadOnlyLog || log.isDamaged ? 0 : this.#firstSeq; !state; ) {
      if (!this.#knownFirst) await this.#findFirstBySpans(from);
      const { lastSeq } = log.catalog;
      const known = this.#knownFirst;
      if (known) take(known.seq, known.time);
      else if (from > lastSeq) take(lastSeq === 0 ? 0 : lastSeq + 1);
      else from = await log.scan({ from, to: lastSeq }, ({ columns }, i) => take(columns.seqAt(i), columns.timeAt(i)));
      if (!log.totalsAreStale) continue;
      await this.refreshTotals();
      [state, from] = [undefined, 0];
    }
    if (!log.isDamaged) this.#firstSeq = state.firstSeq;
    await this.confirm(state.lastSeq);
    return state;
  }

  get #knownFirst(): { seq: number; time: number } | undefined {
    const { catalog, isDamaged } = this.stream.log;
    const first = this.#first;
    return first?.catalog === catalog && first.removalCount === catalog.removalCount && !isDamaged ? first : undefined;
  }

  /**
   * Finds the first live message without reading one, if the times around its span leave it only one timestamp. That
   * covers the spans that would be costly to read, which hold one large message or one batch. None lives below `from`.
   */
  async #findFirstBySpans(from: number): Promise<void> {
    const { catalog, isDamaged } = this.stream.log;
    const { removalCount } = catalog;
    const lowest = Math.max(from, catalog.floor);
    const block = catalog.blockAt(lowest);
    if (isDamaged || block.messages === 0 || block.damage.length > 0) return;
    const seq = block.dead.skip(Math.max(lowest, block.firstSeq));
    const spans = block.knownSpans() ?? (await block.spans());
    const at = firstWhere(spans.length, (each) => spans[each].lastSeq >= seq);
    const span = spans[at];
    if (!span || block.retired || span.firstSeq > seq || span.messages <= span.lastSeq - span.firstSeq) return;
    const lastKnown = this.#first?.catalog === catalog && this.#first.seq <= seq ? this.#first.time : 0;
    const earliest = Math.max(catalog.oldestTime, lastKnown, spans[at - 1]?.lastTime ?? 0);
    if (seq === span.lastSeq || earliest === span.lastTime)
      this.#first = { seq, time: span.lastTime, catalog, removalCount };
  }

  /** The first sequence stamped at or after a time, or else one past the last. */
  async firstSeqSince(time: number): Promise<number> {
    const { log } = this.stream;
    const { blocks, lastSeq } = log.catalog;
    const block = blocks[firstWhere(blocks.length, (at) => blocks[at].lastTime >= time)];
    if (!block) return lastSeq + 1;
    const span = (await block.spans()).find(({ lastTime }) => lastTime >= time);
    let found: number | undefined;
    const from = span && !block.retired ? span.firstSeq : block.firstSeq;
    // Damage may hide the message sought, so the read must start at it, and report it.
    const next = await log.scan({ from, to: lastSeq, onDamage: () => false }, ({ columns }, i) => {
      if (columns.timeAt(i) >= time) found = columns.seqAt(i);
      return found === undefined;
    });
    return found ?? Math.min(next, lastSeq + 1);
  }

  /** Makes the catalog's totals exact: caught up, expired messages removed, unreadable ones not counted. */
  async refreshTotals(): Promise<void> {
    await this.catchUp();
    const { log, policies } = this.stream;
    if (log.totalsAreStale) await this.#queue.exclusive(() => log.recomputeTotals());
    const now = nowForCaller(log.env.clock);
    // A sweep already under way may have looked at the clock before this did.
    if (this.#expiring) await this.#expiring;
    for (let looks = 0; looks < MAX_LOOKS && policies.expiry.dueAt(log.catalog) <= now; looks++) {
      const { catalog } = log;
      await this.expire();
      if (log.catalog === catalog) break;
    }
  }

  /** Removes expired messages. Reads go on if this fails, as on a full disk, since they skip such messages anyway. */
  expire(): Promise<void> {
    const { log } = this.stream;
    if (log.isHalted) return Promise.resolve();
    this.#expiring ??= this.#queue
      .transact((transaction) => this.stream.sweep(transaction, log.env.clock.now()))
      .catch((error) => log.report(error, "removing expired messages"))
      .finally(() => {
        this.#expiring = undefined;
      });
    return this.#expiring;
  }

  /** Makes the log durable up to `seq`, because a reader must never be given what a power cut could take back. */
  async confirm(seq: number): Promise<void> {
    if (!this.stream.log.isDurable(seq)) await this.stream.log.sync();
  }

  /**
   * Returns a promise if the read has to wait. An answer from memory counts as work for the pacer too, or a loop
   * that polls would never give the event loop a turn.
   */
  catchUp(): Promise<void> | undefined {
    return this.#queue.catchUp() ?? this.stream.log.env.pacer.spend(512);
  }

  /** Takes in the appends acknowledged so far, for a follower that is about to wait and so needs no pacing. */
  catchUpUnpaced(): Promise<void> | undefined {
    return this.#queue.catchUp();
  }
}
