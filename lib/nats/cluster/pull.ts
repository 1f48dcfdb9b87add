import type { Msg } from "@nats-io/transport-node";
import { printable, StoreError } from "../../message/errors.js";
import { NANOS_PER_MS } from "../config.js";
import type { Incoming } from "./incoming.js";
import type { Remote } from "./remote.js";
import { onAbort } from "./waiting.js";

// The server's ways of saying "no more for now".
const NOTHING_THERE = 404;
const EXPIRED = 408;
const CUT_SHORT = 409;
const PAUSE_MS = 25;

/** A message that a consumer on the server handed out. */
export interface Pulled extends Incoming {
  /** Where its ack goes. */
  reply: string;
  deliveryCount: number;
  /** Counts the consumer's deliveries, so a jump shows that one was lost on the way. */
  deliverySeq: number;
}

export interface PullRequest {
  max: number;
  maxBytes?: number;
  /** 0 takes only what is there. Otherwise the server waits this long to reach `max`. */
  waitMs: number;
  signal?: AbortSignal;
  /** Asked when answers pause. At `maxAckPending` the server holds even a request that is not to wait. */
  isBlocked?: () => Promise<boolean>;
}

/** Asks a consumer for messages. The client's own `fetch` cannot: it waits a second at the least. */
export function pull(remote: Remote, consumer: string, request: PullRequest): Promise<Pulled[]> {
  const { connection } = remote;
  const { clock, closing } = connection;
  const { max, maxBytes, waitMs, signal, isBlocked } = request;
  const doing = remote.doing("fetching from");
  const wait = waitMs > 0 ? { expires: waitMs * NANOS_PER_MS } : { no_wait: true };
  const pulled: Pulled[] = [];

  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    // What has arrived counts as delivered, so it is handed on even if the rest fails.
    const finish = (error?: unknown): void => {
      subscription.unsubscribe();
      for (const stop of stops) stop();
      if (error === undefined || pulled.length > 0) resolve(pulled);
      else reject(error);
    };
    const onAnswer = (answer: Msg | StoreError): void => {
      if (answer instanceof StoreError) finish(answer);
      else if (!answer.reply) finish(failureIn(answer, doing));
      else if (pulled.push(toPulled(answer, answer.reply)) === max) finish();
    };
    const watchForPause = (): void => {
      const before = pulled.length;
      const look = async (): Promise<void> => {
        const blocked = pulled.length === before && (await isBlocked?.());
        if (subscription.isClosed()) return;
        if (!blocked) return watchForPause();
        await subscription.drain();
        finish();
      };
      stops.push(clock.after(PAUSE_MS, () => look().catch(finish)));
    };

    const verb = `CONSUMER.MSG.NEXT.${remote.name}.${consumer}`;
    const subscription = connection.listen(verb, { batch: max, max_bytes: maxBytes, ...wait }, doing, onAnswer);
    const stops = [
      clock.after(waitMs + connection.timeoutMs, () => finish(connection.unanswered(doing)), true),
      onAbort([signal, closing], () => finish(signal?.aborted ? signal.reason : closing.reason)),
    ];
    if (isBlocked && waitMs === 0) watchForPause();
  });
}

function failureIn({ headers }: Msg, doing: string): StoreError | undefined {
  const { code = 0, description = "" } = headers ?? {};
  if (code === NOTHING_THERE || code === EXPIRED) return undefined;
  if (code === CUT_SHORT && /MaxBytes|Batch Completed/i.test(description)) return undefined;
  const problem = `JetStream answered ${code} ${printable(description)} while ${doing}`;
  return /deleted/i.test(description)
    ? new StoreError("NOT_FOUND", `${problem}. Open the consumer again to create it.`)
    : new StoreError("IO", `${problem}. Check the servers and that the consumer exists, then try again.`);
}

// $JS.ACK.[domain.account.]stream.consumer.deliveries.seq.deliverySeq.nanoseconds.pending
function toPulled({ subject, data, headers }: Msg, reply: string): Pulled {
  const tokens = reply.split(".");
  const [deliveries, seq, deliverySeq, nanos] = tokens.slice(tokens.length === 9 ? 4 : 6);
  const entries = [...(headers ?? [])].map(([name, values]) => [name, values.length === 1 ? values[0] : values]);
  return {
    seq: Number(seq),
    subject,
    timestamp: Number(nanos.slice(0, -6)),
    data,
    wire: headers && Object.fromEntries(entries),
    reply,
    deliveryCount: Number(deliveries),
    deliverySeq: Number(deliverySeq),
  };
}
