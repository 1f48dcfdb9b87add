// A consumer of a `NatsStore`: a durable pull consumer on the server, with what JetStream lacks done in the client.

import type { ConsumerInfo } from "@nats-io/jetstream";
import type {
  Consumer,
  ConsumerConfig,
  ConsumerSettings,
  ConsumerState,
  Delivery,
  Unsettled,
  WorkHandler,
  WorkOptions,
} from "../../api/consumer.js";
import { checkStart, configOf } from "../../consumer/config.js";
import { codeOf, quote } from "../../message/errors.js";
import { checkOptions, signal } from "../../message/options.js";
import { drained } from "../../queue/drained.js";
import { checkWorkqueueStart, FETCH_RULES, type FetchOptions } from "../../queue/rules.js";
import { work } from "../../queue/work.js";
import { setWorkSource } from "../../queue/work-source.js";
import { pause } from "../../util/alarm.js";
import { limitOf } from "../config.js";
import { checkFilterChange, consumerConfigFor, PAUSED_UNTIL, startsPerSubject } from "./consumer-settings.js";
import { type Progress, progressOf, stateOf, timeOfFirstAfter } from "./consumer-state.js";
import { Delays } from "./delays.js";
import { FAULTS_MENDED_IN, REFUSED, unsupported } from "./errors.js";
import { Puller } from "./pull.js";
import type { Remote } from "./remote.js";
import { type Leased, type OpenStream, Replies } from "./replies.js";
import { resetRemote, startingAt } from "./reset.js";
import { persist } from "./waiting.js";

/** A pull is lost without a word when its server goes, so none waits longer than this. */
const LONGEST_PULL_MS = 5000;
/** `consume` takes more at a time only while the loop gets through them this fast: leases run from the pull. */
const QUICK_BATCH_MS = 50;
const MAX_CONSUME_BATCH = 64;
/** A reset in another process may delete the consumer, and has this long to create it again. */
const RESET_MS = 250;

/** A durable pull consumer on the cluster. */
export class NatsConsumer implements Consumer {
  readonly name: string;
  readonly #remote: Remote;
  readonly #puller: Puller;
  readonly #replies: Replies;
  readonly #delays: Delays;
  #resetting: Promise<unknown> | undefined;

  private constructor(remote: Remote, info: ConsumerInfo, openStream: OpenStream) {
    this.name = info.name;
    this.#remote = remote;
    this.#puller = new Puller(remote.connection, info);
    this.#replies = new Replies(remote, this.#puller, () => this.#info(), openStream);
    this.#delays = new Delays(remote, this.#puller, this.#replies);
    const { connection } = remote;
    setWorkSource(this, {
      clock: connection.clock,
      fetch: (asked) => persist(connection.clock, asked?.signal, () => this.#deliveries(asked ?? {})),
      checkEnd: () => connection.checkNotLost(),
    });
  }

  /** Creates or updates the consumer. The name and config have been checked. */
  static async open(
    remote: Remote,
    name: string,
    config: ConsumerConfig,
    openStream: OpenStream,
  ): Promise<NatsConsumer> {
    const { connection } = remote;
    const [path, doing] = [`${remote.name}.${name}`, remote.doing(`opening the consumer ${quote(name)} of`)];
    const absent = [REFUSED.consumerNotFound];
    if (config.paused) connection.require(11, "paused");
    const existing = await connection.apiUnless<ConsumerInfo>(absent, `CONSUMER.INFO.${path}`, undefined, doing);
    if (existing && Object.values(config).every((value) => value === undefined))
      return new NatsConsumer(remote, existing, openStream);
    if (existing) checkFilterChange(existing, config, remote.config.retention === "workqueue");
    const wanted = consumerConfigFor(remote.name, name, existing?.config, config);
    const request = {
      stream_name: remote.name,
      config:
        !existing && config.deliver === "last"
          ? await startingAt(remote, wanted as ConsumerInfo["config"], "last")
          : wanted,
      // Without this, the defaults would replace the settings of a consumer that another opener has just created.
      action: existing ? undefined : "create",
    };
    if (config.deadLetter) await openStream(config.deadLetter);
    const raced = [REFUSED.consumerExists];
    const info = await connection.apiUnless<ConsumerInfo>(raced, `CONSUMER.CREATE.${path}`, request, doing);
    if (!info) return NatsConsumer.open(remote, name, config, openStream);
    if (config.paused === undefined || Boolean(config.paused) === Boolean(info.paused))
      return new NatsConsumer(remote, info, openStream);
    // An update of the config leaves the pause as it was.
    await connection.api(`CONSUMER.PAUSE.${path}`, config.paused ? { pause_until: PAUSED_UNTIL } : {}, doing);
    return NatsConsumer.open(remote, name, {}, openStream);
  }

  get config(): Readonly<ConsumerSettings> {
    return configOf(this.#replies.settings);
  }

  async fetch(options: FetchOptions = {}): Promise<Delivery[]> {
    checkOptions(options, FETCH_RULES, "the options of fetch");
    const deliveries = await this.#deliveries(options);
    // A loop only has to wait longer, but a fetch would give a wrong answer.
    if (deliveries.length === 0 && (await this.#isHeldUpByBackoff())) {
      const what = "this fetch, as it counts messages in backoff toward maxAckPending, which has been reached";
      throw unsupported(what, "Raise maxAckPending, or use work or consume, which wait");
    }
    return deliveries;
  }

  async #deliveries(options: FetchOptions): Promise<Delivery[]> {
    this.#remote.connection.checkOpen();
    return (await this.#fetch(options)).map((pulled) => this.#replies.toDelivery(pulled));
  }

  async #isHeldUpByBackoff(): Promise<boolean> {
    if (!this.#replies.isBackingOff || this.#remote.connection.closing.aborted) return false;
    const { config, num_ack_pending, num_pending, paused } = await this.#puller.info();
    return !paused && num_pending > 0 && num_ack_pending >= (limitOf(config.max_ack_pending) ?? Infinity);
  }

  consume(options: { signal?: AbortSignal } = {}): AsyncIterable<Delivery> {
    checkOptions(options, { signal }, "the options of consume");
    return this.#consume(options.signal);
  }

  work(handler: WorkHandler, options?: WorkOptions): Promise<void> {
    return work([this], handler, options);
  }

  unsettled(): AsyncIterable<Unsettled> {
    const refusal = unsupported("unsettled, as it only counts such messages", "Use state");
    return { [Symbol.asyncIterator]: () => ({ next: () => Promise.reject(refusal) }) };
  }

  async retry(): Promise<boolean> {
    throw unsupported("retry", "Give the consumer a deadLetter stream, and redrive that");
  }

  drained(options?: { signal?: AbortSignal }): Promise<void> {
    const { clock } = this.#remote.connection;
    return drained({ state: () => persist(clock, options?.signal, () => this.#stateWithLag()) }, clock, options);
  }

  /** A replicated consumer counts a delivery as neither pending nor unacked until its replicas have recorded it. */
  async #stateWithLag(): Promise<Progress> {
    const state = await progressOf(this.#remote, this.#delays);
    if (this.#remote.config.num_replicas === 1 || state.pending + state.ackPending > 0) return state;
    const oldestTime = await timeOfFirstAfter(this.#remote, this.#replies.settings.subjects, state.delivered);
    return { ...state, oldestTime };
  }

  async reset(deliver?: ConsumerConfig["deliver"]): Promise<void> {
    const start = deliver === undefined ? this.#replies.settings.deliver : checkStart(deliver);
    if (this.#remote.config.retention === "workqueue") checkWorkqueueStart(start);
    const resetting = resetRemote(this.#remote, this.#puller, start);
    this.#resetting = resetting.catch(() => {});
    await resetting;
    this.#replies.forgetNaks();
  }

  state(): Promise<ConsumerState> {
    return stateOf(this.#remote, this.#delays);
  }

  /** Stands in for a local consumer's `redeliver` in a redrive. A job that was given up is on its way out already. */
  async redeliver(): Promise<boolean> {
    if (this.#remote.config.retention === "workqueue") return false;
    const what = "a redrive of a message that is still stored, as it cannot deliver one again";
    throw unsupported(what, "Delete the original first, or reset the consumer");
  }

  async *#consume(signal: AbortSignal | undefined): AsyncGenerator<Delivery> {
    const { connection } = this.#remote;
    const { clock, closing } = connection;
    closing.throwIfAborted();
    const isEnded = (): boolean => closing.aborted || signal?.aborted === true;
    let held: Leased[] = [];
    try {
      for (let max = 1; !isEnded(); ) {
        held = await persist(clock, signal, () => this.#fetch({ max, waitMs: LONGEST_PULL_MS, signal }));
        const start = clock.now();
        while (held.length > 0 && !isEnded()) yield this.#replies.toDelivery(held.shift() as Leased);
        // What is held when the loop ends cannot be given back without acks, and giving it back uses up a delivery.
        const { ack, maxDeliver } = this.#replies.settings;
        const looksAhead = ack !== "none" && maxDeliver === undefined && clock.now() - start < QUICK_BATCH_MS;
        max = looksAhead ? Math.min(2 * max, MAX_CONSUME_BATCH) : 1;
      }
    } catch (error) {
      if (!isEnded()) throw error;
    } finally {
      await Promise.allSettled(
        held.filter((each) => this.#replies.holds(each)).map((each) => this.#replies.putOff(each, 0)),
      );
    }
    connection.checkNotLost();
  }

  async #fetch({ max = 100, waitMs = 0, lingerMs = 0, signal }: FetchOptions): Promise<Leased[]> {
    const { clock } = this.#remote.connection;
    if (this.#puller.config.deliver_subject) {
      throw unsupported(
        `a fetch from ${quote(this.name)}, which is a push consumer`,
        "Delete it, or use a consumer of another name",
      );
    }
    const taken: Leased[] = [];
    try {
      await this.#takeReady(taken, max, signal);
      const deadline = clock.now() + waitMs;
      while (taken.length === 0 && clock.now() < deadline) {
        // The server would wait for a whole batch, so it is asked for one, and then for what else there is.
        if ((await this.#take(taken, 1, deadline - clock.now(), signal)) > 0) await this.#takeReady(taken, max, signal);
      }
      const lingersTo = clock.now() + lingerMs;
      while (taken.length > 0 && taken.length < max && clock.now() < lingersTo) {
        await this.#take(taken, max - taken.length, lingersTo - clock.now(), signal);
      }
    } catch (error) {
      // What has arrived counts as delivered, so it is handed on even if the rest fails.
      if (taken.length > 0 || codeOf(error) === "CLOSED") return taken;
      // A consumer that is gone looks like an outage, until the server is asked.
      if (codeOf(error) === "IO") await this.#info(signal);
      throw error;
    }
    return taken;
  }

  /** Adds what is ready to `taken`, up to `max` in all, in as many requests as the server's limit makes it take. */
  async #takeReady(taken: Leased[], max: number, signal: AbortSignal | undefined): Promise<void> {
    for (let reached = -1; taken.length < max; ) {
      const [before, wanted] = [taken.length, max - taken.length];
      const arrived = await this.#take(taken, wanted, 0, signal);
      // Messages that were sifted out may have kept others back.
      if (arrived === Math.min(wanted, this.#puller.maxBatch) || arrived > taken.length - before) continue;
      // The server ends a request at each subject's newest message that has been removed, and moves on past it.
      const position = startsPerSubject(this.#puller.config)
        ? (await this.#puller.info()).delivered.stream_seq
        : reached;
      if (position === reached) return;
      reached = position;
    }
  }

  /** Makes one request, adds to `taken` the messages that the application is to have, and returns how many arrived. */
  async #take(taken: Leased[], max: number, waitMs: number, signal: AbortSignal | undefined): Promise<number> {
    const request = { max, waitMs: Math.min(waitMs, LONGEST_PULL_MS), signal, isBlocked: () => this.#isBlocked() };
    const pulling = this.#remote.connection.onceHeard(() => this.#puller.pull(request));
    const pulled = await pulling.catch(async (error) => {
      if (codeOf(error) !== "NOT_FOUND") throw error;
      await this.#info(signal);
      return [];
    });
    const sifted = await this.#replies.passOverOthers(await this.#delays.sift(pulled), this.#remote.config.retention);
    const due = await this.#replies.lease(sifted);
    taken.push(...due.filter((each) => !this.#replies.isSpent(each)));
    // A dead letter that is refused must not stop the other messages. It is tried again when it next comes.
    await Promise.allSettled(
      due.filter((each) => this.#replies.isSpent(each)).map((each) => this.#replies.retire(each)),
    );
    return pulled.length;
  }

  async #isBlocked(): Promise<boolean> {
    const { config, num_ack_pending, num_pending, paused } = await this.#puller.info();
    // An older server does not answer a request for which it found only a message that is out of deliveries.
    const mayHang = !this.#remote.connection.isAtLeast(FAULTS_MENDED_IN) && limitOf(config.max_deliver) !== undefined;
    if (paused || (mayHang && num_pending === 0)) return true;
    return num_ack_pending >= (limitOf(config.max_ack_pending) ?? Infinity) && !(await this.#delays.fitRoom());
  }

  /** Throws `NOT_FOUND` if the consumer is gone, and not just being reset. */
  async #info(signal?: AbortSignal): Promise<ConsumerInfo> {
    await this.#resetting;
    try {
      return await this.#puller.info();
    } catch (error) {
      if (codeOf(error) !== "NOT_FOUND") throw error;
      await pause(this.#remote.connection.clock, RESET_MS, signal);
      return this.#puller.info();
    }
  }
}
