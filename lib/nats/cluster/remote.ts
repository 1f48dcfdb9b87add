// The calls on one JetStream stream that the rest of the cluster store is built from.

import type { StreamConfig as JetStreamConfig, StreamInfo } from "@nats-io/jetstream";
import { quote } from "../../message/errors.js";
import { SubjectFilter } from "../../message/subjects.js";
import { Semaphore } from "../../util/semaphore.js";
import { realSubjectOf, waitingFilterOf } from "../schedules.js";
import type { Connection } from "./connection.js";
import { FAULTS_MENDED_IN } from "./errors.js";
import { Getter } from "./getter.js";
import type { Incoming } from "./incoming.js";
import { wholeList } from "./listing.js";

/** The server lists no subjects from past the end, but still counts them. */
const PAST_EVERY_SUBJECT = 2 ** 31 - 1;

/** One stream on the cluster: the calls that its leader answers, and its config as last seen. */
export class Remote {
  readonly connection: Connection;
  readonly name: string;
  readonly getter: Getter;
  config: JetStreamConfig;
  readonly #changes = new Semaphore();

  constructor(connection: Connection, config: JetStreamConfig) {
    this.connection = connection;
    this.name = config.name;
    this.getter = new Getter(connection, config.name);
    this.config = config;
  }

  /** Words for an error, such as `reading "ORDERS"`. */
  doing(verb: string): string {
    return `${verb} ${quote(this.name)}`;
  }

  async info(request?: { subjects_filter: string; offset: number }): Promise<StreamInfo & { total?: number }> {
    const info = await this.connection.api<StreamInfo>(`STREAM.INFO.${this.name}`, request, this.doing("looking at"));
    this.config = info.config;
    return info;
  }

  /** JetStream replaces a config whole, so changes are made one at a time, each to the config that it has now. */
  reconfigure(change: (current: JetStreamConfig) => JetStreamConfig): Promise<void> {
    return this.#changes.run(async () => {
      const { config } = await this.info();
      const next = change(config);
      if (JSON.stringify(next) === JSON.stringify(config)) return;
      const verb = `STREAM.UPDATE.${this.name}`;
      this.config = (await this.connection.api<StreamInfo>(verb, next, this.doing("updating"))).config;
    });
  }

  /** The filters on stored subjects that find the matches of a filter, the delayed messages among them included. */
  storedFilters(filter: string): string[] {
    return this.config.allow_msg_schedules && filter !== ">" ? [filter, waitingFilterOf(this.name, filter)] : [filter];
  }

  get(seq: number): Promise<Incoming | undefined> {
    return this.getter.get(this.config, { seq });
  }

  /** The first match at or after a sequence. */
  async next(seq: number, filter = ">"): Promise<Incoming | undefined> {
    return inOrder(await Promise.all(this.storedFilters(filter).map((each) => this.nextStored(seq, each)))).at(0);
  }

  /** The first message at or after a sequence whose subject matches as it is stored. */
  nextStored(seq: number, filter: string): Promise<Incoming | undefined> {
    return this.getter.get(this.config, { seq, next_by_subj: filter });
  }

  async last(filter = ">"): Promise<Incoming | undefined> {
    const asked = this.storedFilters(filter).map((each) => this.#lastStored(each));
    return inOrder(await Promise.all(asked)).at(-1);
  }

  /** After a deletion, an older server may miss the last match, so later ones than it gives are looked for. */
  async #lastStored(filter: string): Promise<Incoming | undefined> {
    let last = await this.getter.get(this.config, { last_by_subj: filter });
    // Without a filter that would walk the whole stream, which `newestMatch` searches from its end instead.
    if (this.connection.isAtLeast(FAULTS_MENDED_IN) || (!last && filter === ">")) return last;
    for (let end: number | undefined; (last?.seq ?? 0) < (end ?? Infinity); ) {
      const later: Incoming | undefined = await this.nextStored((last?.seq ?? 0) + 1, filter);
      if (!later) break;
      last = later;
      end ??= (await this.info()).state.last_seq;
    }
    return last;
  }

  /** The number of messages on each subject that matches one of the filters. */
  async subjects(filters: string[]): Promise<Map<string, number>> {
    const stored = new Map<string, number>();
    for (const filter of filters.flatMap((each) => this.storedFilters(each))) {
      const list = await wholeList(async (offset) => {
        const { state, total = 0 } = await this.info({ subjects_filter: filter, offset });
        return { entries: Object.entries(state.subjects ?? {}), total };
      });
      for (const [subject, count] of list) stored.set(subject, count);
    }
    if (!this.config.allow_msg_schedules) return stored;
    const [counts, wanted] = [new Map<string, number>(), new SubjectFilter(filters)];
    for (const [each, count] of stored) {
      const subject = realSubjectOf(each);
      if (wanted.matches(subject)) counts.set(subject, (counts.get(subject) ?? 0) + count);
    }
    return counts;
  }

  /** How many delayed messages that match the filter are not due yet, and the stream's last sequence at that time. */
  async waiting(filter?: string): Promise<{ count: number; lastSeq: number }> {
    const { state, total = 0 } = await this.info({
      subjects_filter: waitingFilterOf(this.name, filter),
      offset: PAST_EVERY_SUBJECT,
    });
    return { count: total, lastSeq: state.last_seq };
  }

  /** The first sequence from which every message is stamped at or after this time. */
  async firstSeqSince(time: number): Promise<number> {
    const { state } = await this.info();
    let [low, high] = [Math.max(state.first_seq, 1), state.last_seq + 1];
    while (low < high) {
      const middle = Math.floor((low + high) / 2);
      const found = await this.next(middle);
      if (found && found.timestamp < time) low = found.seq + 1;
      else high = middle;
    }
    return low;
  }
}

/** The messages that were found, in order of sequence. */
export function inOrder(found: (Incoming | undefined)[]): Incoming[] {
  return found.filter((message) => message !== undefined).sort((a, b) => a.seq - b.seq);
}
