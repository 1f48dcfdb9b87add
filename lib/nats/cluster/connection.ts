// The connection to a cluster: the official client, loaded on demand, and the requests that JetStream answers.

import { setMaxListeners } from "node:events";
import type { ConnectionOptions, Msg, MsgHdrs, NatsConnection, Subscription } from "@nats-io/transport-node";
import { type Clock, systemClock } from "../../disk/clock.js";
import { codeOf, printable, StoreError } from "../../message/errors.js";
import { pause } from "../../util/alarm.js";
import { type ConnectSettings, DEFAULT_API_PREFIX } from "./connect-options.js";
import { type Refusal, refusalOf, refused, unsupported } from "./errors.js";
import { wholeList } from "./listing.js";
import { backoffMs } from "./waiting.js";

type Client = typeof import("@nats-io/transport-node");

const LAST_WORD_MS = 1000;
const MOST_TRIES_UNHEARD = 4;
const NO_RESPONDERS = 503;
const NO_PAYLOAD = new Uint8Array();

/** A message on its way to the server. */
export interface Outgoing {
  subject: string;
  data: Uint8Array;
  headers: Map<string, string[]>;
}

/** The official client's connection, speaking JetStream's API, with every failure as a StoreError. */
export class Connection {
  readonly clock: Clock = systemClock();
  readonly timeoutMs: number;
  readonly apiPrefix: string;
  /** The servers as errors name them, without credentials. */
  readonly #servers: string;
  readonly #client: Client;
  readonly #nats: NatsConnection;
  readonly #inboxPrefix: string | undefined;
  readonly #closing = new AbortController();
  /** Each of these hears of every subject that the server forbids us to publish on. */
  readonly #onForbidden = new Set<(error: Error & { subject: string }) => void>();
  readonly #unfinished = new Set<Promise<unknown>>();
  #info: NatsConnection["info"];
  #lost: StoreError | undefined;
  #crossesLeaf = false;

  private constructor(
    client: Client,
    nats: NatsConnection,
    servers: string,
    settings: ConnectSettings,
    inboxPrefix?: string,
  ) {
    this.#client = client;
    this.#nats = nats;
    this.#servers = servers;
    this.timeoutMs = settings.timeoutMs;
    this.apiPrefix = settings.apiPrefix;
    this.#inboxPrefix = inboxPrefix;
    this.#info = nats.info;
    setMaxListeners(0, this.#closing.signal);
    void this.#watch();
    void nats.closed().then((cause) => {
      if (cause && !this.closing.aborted) this.#lost = closed(cause);
      this.#closing.abort(this.#lost ?? closed());
    });
  }

  static async open(settings: ConnectSettings): Promise<Connection> {
    const { servers } = settings;
    const client = await loadClient();
    const named = printable(servers.map((server) => server.replace(/^(.*:\/\/)?.*@/s, "$1")).join(", "));
    // The client's own default gives up after twenty seconds offline, which no store should.
    const options: ConnectionOptions = { maxReconnectAttempts: -1, noAsyncTraces: true, ...settings.client, servers };
    try {
      return new Connection(client, await client.connect(options), named, settings, options.inboxPrefix);
    } catch (cause) {
      const isMisuse = cause instanceof client.InvalidArgumentError;
      const wayOut = isMisuse
        ? "Change the options."
        : "Check the address and the credentials, and that it is running.";
      const message = `Cannot connect to NATS at ${named}: ${detailOf(cause)}. ${wayOut}`;
      throw new StoreError(isMisuse ? "INVALID_ARGUMENT" : "IO", message, { cause });
    }
  }

  /** Aborts, with a `CLOSED` error as its reason, once the store is closing. */
  get closing(): AbortSignal {
    return this.#closing.signal;
  }

  /** The most that one message's headers and payload may take. */
  get maxPayload(): number {
    return this.#server.max_payload;
  }

  /** Whether JetStream may lie beyond a leaf node's link, which a message of over `max_payload` would break. */
  get crossesLeaf(): boolean {
    return this.#crossesLeaf;
  }

  /** Whether the server is at least version 2.`minor`. */
  isAtLeast(minor: number): boolean {
    const [ownMajor, ownMinor] = this.#server.version.split(".").map(Number);
    return ownMajor > 2 || ownMinor >= minor;
  }

  /** Throws `UNSUPPORTED` if the server is older than 2.`minor`. */
  require(minor: number, what: string): void {
    if (this.isAtLeast(minor)) return;
    throw unsupported(`${what} in nats-server ${printable(this.#server.version)}`, `Upgrade to 2.${minor} or later`);
  }

  /** Throws `UNSUPPORTED` if the server runs without JetStream, or the account may not use it. */
  async requireJetStream(): Promise<void> {
    try {
      const { domain } = await this.api<{ domain?: string }>("INFO", undefined, "connecting");
      const server: { jetstream?: boolean; domain?: string } = this.#server;
      this.#crossesLeaf = !server.jetstream || domain !== server.domain || this.apiPrefix !== DEFAULT_API_PREFIX;
    } catch (error) {
      if (codeOf(error) !== "IO") throw error;
      if (this.apiPrefix !== DEFAULT_API_PREFIX) {
        const problem = `No JetStream answers on ${printable(this.apiPrefix)} at ${this.#servers}`;
        const wayOut = "Check domain or apiPrefix, and that the leaf node's link is up.";
        throw new StoreError("IO", `${problem}. ${wayOut}`, { cause: error });
      }
      if (this.#server.jetstream) throw error;
      const message = `The server at ${this.#servers} runs without JetStream. Start it with -js, or on a leaf node pass domain.`;
      throw new StoreError("UNSUPPORTED", message, { cause: error });
    }
  }

  checkOpen(): void {
    this.closing.throwIfAborted();
  }

  /** Throws if the client has given up, as it does when its login is revoked. A loop must not end quietly at that. */
  checkNotLost(): void {
    if (this.#lost) throw this.#lost;
  }

  /** Calls JetStream's API. */
  async api<Answer>(verb: string, body: object | undefined, doing: string): Promise<Answer> {
    this.checkOpen();
    return this.apiWhileClosing(verb, body, doing);
  }

  /** As `api`, but undefined if JetStream refuses with one of these numbers. */
  async apiUnless<Answer>(numbers: number[], ...call: Parameters<Connection["api"]>): Promise<Answer | undefined> {
    try {
      return await this.api<Answer>(...call);
    } catch (error) {
      if (numbers.includes(refusalOf(error) ?? 0)) return undefined;
      throw error;
    }
  }

  /** Every page of a list of names, sorted. */
  async names(verb: string, field: "streams" | "consumers", doing: string): Promise<string[]> {
    type Page = { total: number } & Record<typeof field, string[] | null>;
    const list = await wholeList(async (offset) => {
      const page = await this.api<Page>(verb, { offset }, doing);
      return { entries: (page[field] ?? []).map((name): [string, true] => [name, true]), total: page.total };
    });
    return [...list.keys()].sort();
  }

  /** As `api`, for tidying up, which may go on while the store closes. */
  apiWhileClosing<Answer>(verb: string, body: object | undefined, doing: string): Promise<Answer> {
    const data = body ? Buffer.from(JSON.stringify(body)) : NO_PAYLOAD;
    return this.ask({ subject: `${this.apiPrefix}.${verb}`, data, headers: new Map() }, doing);
  }

  /** Sends a message before it returns, and resolves to JetStream's answer. */
  async ask<Answer>(message: Outgoing, doing: string): Promise<Answer> {
    const reply = await this.request(message, doing);
    let answer: Answer & { error?: Refusal };
    try {
      answer = { ...reply.json<typeof answer>() };
    } catch (cause) {
      throw this.#failure(new Error("something other than JetStream answered", { cause }), doing);
    }
    if (answer.error) throw refused(answer.error, doing);
    return answer;
  }

  /** Sends a message before it returns, and resolves to whatever answers. */
  async request({ subject, data, headers }: Outgoing, doing: string): Promise<Msg> {
    try {
      return await this.#nats.request(subject, data, { headers: this.#headers(headers), timeout: this.timeoutMs });
    } catch (error) {
      throw this.#failure(error, doing);
    }
  }

  /** Sends a message and expects no answer. */
  tell({ subject, data, headers }: Outgoing, doing: string): void {
    try {
      this.#nats.publish(subject, data, { headers: this.#headers(headers) });
    } catch (error) {
      throw this.#failure(error, doing);
    }
  }

  /** Calls JetStream's API and passes on each of its answers, until the subscription is ended. */
  listen(verb: string, body: object, doing: string, onAnswer: (answer: Msg | StoreError) => void): Subscription {
    this.checkOpen();
    const subject = `${this.apiPrefix}.${verb}`;
    const reply = this.#client.createInbox(this.#inboxPrefix);
    const subscription = this.#nats.subscribe(reply, {
      callback: (error, answer) => {
        const { NoRespondersError, RequestError } = this.#client;
        if (error) onAnswer(this.#failure(error, doing));
        else if (answer.reply || answer.headers?.code !== NO_RESPONDERS) onAnswer(answer);
        else onAnswer(this.#failure(new RequestError("no responders", { cause: new NoRespondersError(verb) }), doing));
      },
    });
    const onForbidden = (error: Error & { subject: string }): void => {
      if (error.subject === subject) onAnswer(this.#failure(error, doing));
    };
    this.#onForbidden.add(onForbidden);
    void subscription.closed.then(() => this.#onForbidden.delete(onForbidden));
    this.#nats.publish(subject, JSON.stringify(body), { reply });
    return subscription;
  }

  /**
   * Repeats a step for a short while if nobody was listening, in which case it did nothing.
   * Word of a new stream or consumer can reach our server after the answer that announces it.
   */
  async onceHeard<T>(step: () => Promise<T>): Promise<T> {
    for (let tries = 0; ; tries++) {
      try {
        return await step();
      } catch (error) {
        const unheard = ((error as Error)?.cause as Error)?.cause instanceof this.#client.NoRespondersError;
        if (!unheard || tries === MOST_TRIES_UNHEARD) throw error;
        await pause(this.clock, backoffMs(tries));
      }
    }
  }

  /** The error for a request that nothing answered. */
  unanswered(doing: string): StoreError {
    return this.#failure(new Error("timeout"), doing);
  }

  /** Has the store's closing wait for work of several steps. A failure that nobody awaits is ignored. */
  finishBeforeClosing<T>(work: Promise<T>): Promise<T> {
    const finished = (): boolean => this.#unfinished.delete(work);
    this.#unfinished.add(work);
    work.then(finished, finished);
    return work;
  }

  /** Waits for the work that was to finish first, though not for long if no server is there to answer. */
  async refuseNewWork(): Promise<void> {
    if (this.#unfinished.size > 0) await this.#briefly(Promise.allSettled(this.#unfinished));
    this.#closing.abort(closed());
  }

  async disconnect(): Promise<void> {
    // A round trip sees off whatever expects no answer.
    await this.#briefly(this.#nats.flush().catch(() => {}));
    await this.#nats.close();
  }

  async #briefly(work: Promise<unknown>): Promise<void> {
    const done = new AbortController();
    await Promise.race([work, pause(this.clock, LAST_WORD_MS, done.signal)]);
    done.abort();
  }

  // The server answers a forbidden publish on the connection, and not on the reply subject.
  async #watch(): Promise<void> {
    for await (const status of this.#nats.status()) {
      if (status.type !== "error" || !(status.error instanceof this.#client.PermissionViolationError)) continue;
      for (const listener of this.#onForbidden) listener(status.error);
    }
  }

  // The client forgets the server while it is reconnecting.
  get #server(): NonNullable<NatsConnection["info"]> {
    this.#info = this.#nats.info ?? this.#info;
    return this.#info as NonNullable<NatsConnection["info"]>;
  }

  #headers(headers: Outgoing["headers"]): MsgHdrs | undefined {
    if (headers.size === 0) return undefined;
    const theirs = this.#client.headers();
    for (const [name, values] of headers) for (const value of values) theirs.append(name, value);
    return theirs;
  }

  #failure(cause: unknown, doing: string): StoreError {
    if (this.#nats.isClosed() && cause instanceof this.#client.ClosedConnectionError) return this.#lost ?? closed();
    if ([cause, (cause as Error)?.cause].some((each) => each instanceof this.#client.PermissionViolationError)) {
      const problem = `The server at ${this.#servers} refused while ${doing}: ${detailOf(cause)}`;
      return new StoreError("UNSUPPORTED", `${problem}. Give the user that permission.`, { cause });
    }
    const problem = `No answer from JetStream at ${this.#servers} while ${doing}: ${detailOf(cause)}`;
    return new StoreError("IO", `${problem}. Check the servers and that the stream exists, then try again.`, { cause });
  }
}

function closed(cause?: Error): StoreError {
  const why = cause ? `: ${detailOf(cause)}` : "";
  return new StoreError("CLOSED", `The connection to NATS is closed${why}. Connect again.`, { cause });
}

function detailOf(error: unknown): string {
  return printable((error as Error)?.message || codeOf(error) || String(error));
}

async function loadClient(): Promise<Client> {
  try {
    return await import("@nats-io/transport-node");
  } catch (cause) {
    const wayOut = "Install it with: npm install @nats-io/transport-node";
    throw new StoreError("UNSUPPORTED", `NatsStore needs the NATS client, which did not load. ${wayOut}`, { cause });
  }
}
