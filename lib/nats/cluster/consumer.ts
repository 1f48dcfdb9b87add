// A consumer of a `NatsStore`: a durable pull consumer on the server, with what JetStream lacks done in the client.

import type { ConsumerInfo } from "@nats-io/jetstream";
import type {
  Consumer,
  ConsumerConfig,
  ConsumerState,
  Delivery,
  Unsettled,
  WorkHandler,
  WorkOptions,
} from "../../api/consumer.js";
import { checkConsumerConfig, checkFitsWorkqueue, configOf, type Start } from "../../consumer/config.js";
import { codeOf, quote } from "../../message/errors.js";
import { checkOptions, signal } from "../../message/options.js";
import { drained } from "../../queue/drained.js";
import { FETCH_RULES, type FetchOptions } from "../../queue/rules.js";
import { work } from "../../queue/work.js";
import { setWorkSource } from "../../queue/work-source.js";
import { pause } from "../../util/alarm.js";
import { limitOf } from "../config.js";
import { isWaitingSubject } from "../schedules.js";
import { consumerConfigFor, PAUSED_UNTIL } from "./consumer-settings.js";
import { Delays } from "./delays.js";
import { REFUSED, unsupported } from "./errors.js";
import { type Pulled, Puller } from "./pull.js";
import { inOrder, type Remote } from "./remote.js";
import { type OpenStream, Replies } from "./replies.js";
import { resetRemote } from "./reset.js";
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
    this.#replies = new Replies(remote.connection, this.#puller, openStream);
    this.#delays = new Delays(remote, this.#puller, this.#replies);
    const { connection } = remote;
    setWorkSource(this, {
      clock: connection.clock,
      fetch: (asked) => persist(connection.clock, asked?.signal, () => this.fetch(asked)),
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
    const request = {
      stream_name: remote.name,
      config: consumerConfigFor(remote.name, name, existing?.config, config),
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

  get config(): Readonly<ConsumerConfig> {
    return configOf(this.#replies.settings);
  }

  async fetch(options: FetchOptions = {}): Promise<Delivery[]> {
    checkOptions(options, FETCH_RULES, "the options of fetch");
    this.#remote.connection.checkOpen();
    return (await this.#fetch(options)).map((pulled) => this.#replies.toDelivery(pulled));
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
  async #stateWithLag(): Promise<ConsumerState> {
    const state = await this.state();
    if (this.#remote.config.num_replicas === 1 || state.pending + state.ackPending > 0) return state;
    return { ...state, oldestTime: await this.#timeOfFirstAfter(state.delivered) };
  }

  async reset(deliver?: ConsumerConfig["deliver"]): Promise<void> {
    const { settings } = this.#replies;
    const start = (checkConsumerConfig({ deliver }).deliver as Start | undefined) ?? settings.deliver;
    if (this.#remote.config.retention === "workqueue") checkFitsWorkqueue({ ...settings, deliver: start }, []);
    const resetting = resetRemote(this.#remote, this.#puller, start);
    this.#resetting = resetting.catch(() => {});
    await resetting;
    this.#replies.forgetNaks();
  }

  async state(): Promise<ConsumerState> {
    const { info, delayed, ahead, held } = await this.#delays.count();
    const [ackPending, due] = [info.num_ack_pending - held, info.num_pending - ahead];
    const state: ConsumerState = {
      delivered: info.delivered.stream_seq,
      ackFloor: info.ack_floor.stream_seq,
      ackPending,
      pending: due + delayed,
      delayed,
      retrying: Math.min(ackPending, this.#replies.retrying),
      // The server counts together the messages that have come again and those that have run out of deliveries.
      exhausted: limitOf(info.config.max_deliver) ? Math.max(0, info.num_redelivered - ackPending) : 0,
      dropped: 0,
    };
    const oldestTime =
      ackPending + due > 0
        ? await this.#timeOfFirstAfter(ackPending > 0 ? state.ackFloor : state.delivered)
        : undefined;
    return oldestTime === undefined ? state : { ...state, oldestTime };
  }

  /** The timestamp of the first match after a sequence, unless that one is not due yet. */
  async #timeOfFirstAfter(seq: number): Promise<number | undefined> {
    const { subjects = [">"] } = this.#replies.settings;
    const [first] = inOrder(await Promise.all(subjects.map((filter) => this.#remote.nextStored(seq + 1, filter))));
    return first && !isWaitingSubject(first.subject) ? first.timestamp : undefined;
  }

  async *#consume(signal: AbortSignal | undefined): AsyncGenerator<Delivery> {
    const { connection } = this.#remote;
    const { clock, closing } = connection;
    closing.throwIfAborted();
    const isEnded = (): boolean => closing.aborted || signal?.aborted === true;
    let held: Pulled[] = [];
    try {
      for (let max = 1; !isEnded(); ) {
        held = await persist(clock, signal, () => this.#fetch({ max, waitMs: LONGEST_PULL_MS, signal }));
        const start = clock.now();
        while (held.length > 0 && !isEnded()) yield this.#replies.toDelivery(held.shift() as Pulled);
        // What is held when the loop ends cannot be given back without acks, and giving it back uses up a delivery.
        const { ack, maxDeliver } = this.#replies.settings;
        const looksAhead = ack !== "none" && maxDeliver === undefined && clock.now() - start < QUICK_BATCH_MS;
        max = looksAhead ? Math.min(2 * max, MAX_CONSUME_BATCH) : 1;
      }
    } catch (error) {
      if (!isEnded()) throw error;
    } finally {
      await Promise.allSettled(held.map((pulled) => this.#replies.putOff(pulled, 0)));
    }
    connection.checkNotLost();
  }

  async #fetch({ max = 100, waitMs = 0, lingerMs = 0, signal }: FetchOptions): Promise<Pulled[]> {
    const { clock } = this.#remote.connection;
    if (this.#puller.config.deliver_subject) {
      throw unsupported(
        `a fetch from ${quote(this.name)}, which is a push consumer`,
        "Delete it, or use a consumer of another name",
      );
    }
    const taken: Pulled[] = [];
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
      if (codeOf(error) === "IO") await this.#checkExists(signal);
      throw error;
    }
    return taken;
  }

  /** Adds what is ready to `taken`, up to `max` in all, in as many requests as the server's limit makes it take. */
  async #takeReady(taken: Pulled[], max: number, signal: AbortSignal | undefined): Promise<void> {
    while (taken.length < max) {
      const [before, wanted] = [taken.length, max - taken.length];
      const arrived = await this.#take(taken, wanted, 0, signal);
      // Messages that were sifted out may have kept others back.
      if (arrived < Math.min(wanted, this.#puller.maxBatch) && arrived === taken.length - before) return;
    }
  }

  /** Makes one request, adds to `taken` the messages that the application is to have, and returns how many arrived. */
  async #take(taken: Pulled[], max: number, waitMs: number, signal: AbortSignal | undefined): Promise<number> {
    const request = { max, waitMs: Math.min(waitMs, LONGEST_PULL_MS), signal, isBlocked: () => this.#isBlocked() };
    const pulling = this.#remote.connection.onceHeard(() => this.#puller.pull(request));
    const pulled = await pulling.catch(async (error) => {
      if (codeOf(error) !== "NOT_FOUND") throw error;
      await this.#checkExists(signal);
      return [];
    });
    const due = await this.#replies.passOverOthers(await this.#delays.sift(pulled), this.#remote.config.retention);
    taken.push(...due.filter((each) => !this.#replies.isSpent(each)));
    // A dead letter that is refused must not stop the other messages. It is tried again when it next comes.
    await Promise.allSettled(
      due.filter((each) => this.#replies.isSpent(each)).map((each) => this.#replies.retire(each)),
    );
    return pulled.length;
  }

  async #isBlocked(): Promise<boolean> {
    const { config, num_ack_pending, paused } = await this.#puller.info();
    if (paused) return true;
    return num_ack_pending >= (limitOf(config.max_ack_pending) ?? Infinity) && !(await this.#delays.fitRoom());
  }

  /** Throws `NOT_FOUND` if the consumer is gone, and not just being reset. */
  async #checkExists(signal: AbortSignal | undefined): Promise<void> {
    await this.#resetting;
    try {
      await this.#puller.info();
    } catch (error) {
      if (codeOf(error) !== "NOT_FOUND") throw error;
      await pause(this.#remote.connection.clock, RESET_MS, signal);
      await this.#puller.info();
    }
  }
}
