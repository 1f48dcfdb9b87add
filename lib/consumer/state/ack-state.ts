import { SubjectFilter } from "../../message/subjects.js";
import type { Settings } from "../config.js";

/** A message that was delivered and is not settled. */
export interface Pending {
  readonly seq: number;
  /** Deliveries so far. */
  count: number;
  /** `"interrupted"`: it was leased when its process died. */
  state: "leased" | "waiting" | "interrupted";
  /** When its lease or its wait ends. */
  dueAt: number;
  /** The length of its wait, which bounds `dueAt` if the clock is set back between two runs. */
  waitMs: number;
  /** Whether the journal may know of it. If not, its ack needs no entry either. */
  recorded: boolean;
  /** Its index in a `DueQueue`, if it is in one. */
  place: number;
  /** Unknown after a restart, until it is delivered again. */
  subject: string | undefined;
  /** Set while it is being copied to the dead-letter stream or removed from a workqueue. */
  leaving: Promise<void> | undefined;
}

/** What a consumer knows and must not forget, and which of it the journal has yet to hear. No I/O. */
export class AckState {
  /** No message from here on has been delivered. */
  next = 1;
  delivered = 0;
  /** Messages from `next` to here may have been handed out ahead of the journal. */
  reservedTo = 0;
  /** For `lastPerSubject`: of the sequences up to `picksTo`, only these are wanted. Ascending. */
  picks: number[] = [];
  picksTo = 0;
  /** In order of first delivery. */
  readonly pending = new Map<number, Pending>();
  /** Messages out of deliveries and never acked, which an interest stream must keep. */
  readonly givenUp = new Set<number>();
  readonly changed = new Set<number>();
  dirty = false;
  filter: SubjectFilter | undefined;
  #settings!: Settings;

  constructor(settings: Settings) {
    this.settings = settings;
  }

  get settings(): Settings {
    return this.#settings;
  }

  set settings(settings: Settings) {
    this.#settings = settings;
    this.filter = settings.subjects && new SubjectFilter(settings.subjects);
  }

  get maxDeliver(): number {
    return this.#settings.maxDeliver ?? Number.POSITIVE_INFINITY;
  }

  /** Every match from here on is still to be delivered. */
  get tailStart(): number {
    return Math.max(this.next, this.picksTo + 1);
  }

  matches(subject: string): boolean {
    return this.filter?.matches(subject) ?? true;
  }

  /** Whether this message has yet to be acked. */
  needs(seq: number, subject: string): boolean {
    if (this.pending.has(seq) || this.givenUp.has(seq)) return true;
    if (seq >= this.tailStart) return this.matches(subject);
    return seq >= this.next && this.picksFrom(seq, 1)[0] === seq;
  }

  picksFrom(seq: number, limit: number = this.picks.length): number[] {
    let low = 0;
    for (let high = this.picks.length; low < high; ) {
      const middle = (low + high) >>> 1;
      if (this.picks[middle] < seq) low = middle + 1;
      else high = middle;
    }
    return this.picks.slice(low, low + limit);
  }

  /** Moves past a message at its first delivery. */
  pass(seq: number): void {
    this.next = seq + 1;
    this.delivered = Math.max(this.delivered, seq);
    if (seq >= this.picksTo && this.picks.length > 0) this.picks = [];
    this.dirty = true;
  }

  reserve(to: number): void {
    this.dirty ||= to !== this.reservedTo;
    this.reservedTo = to;
  }

  /** Makes a message pending, with no delivery counted yet. */
  track(seq: number, subject?: string): Pending {
    const entry: Pending = {
      seq,
      count: 0,
      state: "waiting",
      dueAt: 0,
      waitMs: 0,
      recorded: false,
      place: -1,
      subject,
      leaving: undefined,
    };
    this.pending.set(seq, entry);
    return entry;
  }

  set(entry: Pending, state: Pending["state"], count: number = entry.count): void {
    entry.state = state;
    entry.count = count;
    this.#note(entry.seq);
  }

  settle(seq: number): void {
    const entry = this.pending.get(seq);
    this.pending.delete(seq);
    if (this.givenUp.delete(seq) || entry?.recorded) this.#note(seq);
    else if (entry) this.changed.delete(seq);
  }

  giveUp(seq: number): void {
    this.pending.delete(seq);
    this.givenUp.add(seq);
    this.#note(seq);
  }

  #note(seq: number): void {
    this.changed.add(seq);
    this.dirty = true;
  }
}
