// The receipts of a shared store's clients: what their latest calls did, for as long as they may repeat those calls.

import type { ReceiptRecord } from "../../block/control-record.js";

/** A client that has gone never says that it had its last answers, so its receipts are kept for this long. */
export const RECEIPT_LIFE_MS = 86_400_000;

/** Places a call in its client's order. */
export interface CallId {
  client: string;
  /** The call's number among the client's changes, from 1. */
  call: number;
  /** For a run of appends, how many calls it stands for. Each stores one message. */
  calls?: number;
  /** The client has had the answers to all its calls below this number. */
  answered: number;
  /** The client has sent the call before, on a connection that ended. */
  isRepeat?: boolean;
  /** The call is a repeat of one that stored nothing, and later ones have been stored, so it must store nothing. */
  isOvertaken?: boolean;
}

/** What a call did. */
export type Outcome = Pick<ReceiptRecord, "firstSeq" | "lastSeq" | "removed" | "skipped">;

interface Client {
  answered: number;
  time: number;
  /** By the number of their first call, and in its order unless recovery met them in another. */
  receipts: Map<number, { record: ReceiptRecord; number: number }>;
}

/** Adds a call to the record before it, if both are of single messages and follow each other. Returns whether it did. */
export function extendReceipt(
  last: ReceiptRecord,
  { client, call, calls = 1, answered }: CallId,
  outcome: Outcome,
): boolean {
  const follows = last.client === client && last.call + last.calls === call && last.lastSeq + 1 === outcome.firstSeq;
  if (!follows || !isOneEach(last, last.calls) || !isOneEach(outcome, calls)) return false;
  last.calls += calls;
  last.lastSeq += calls;
  last.answered = answered;
  return true;
}

function isOneEach({ firstSeq, lastSeq, skipped }: Outcome, calls: number): boolean {
  return firstSeq > 0 && lastSeq - firstSeq + 1 === calls && skipped.length === 0;
}

export class Receipts {
  readonly #clients = new Map<string, Client>();

  apply(record: ReceiptRecord, number: number): void {
    const client = this.#clients.get(record.client) ?? { answered: 0, time: 0, receipts: new Map() };
    this.#clients.set(record.client, client);
    client.answered = Math.max(client.answered, record.answered);
    client.time = Math.max(client.time, record.time);
    // A restore leaves a receipt for each part, and the last one counts.
    if (record.lastSeq >= (client.receipts.get(record.call)?.record.lastSeq ?? 0))
      client.receipts.set(record.call, { record, number });
    for (const [call, kept] of client.receipts) {
      if (call + kept.record.calls > client.answered) break;
      client.receipts.delete(call);
    }
  }

  /** Returns what a call did. With no receipt it did nothing, and is "overtaken" if a later call did something. */
  find({ client, call }: CallId): Outcome | "overtaken" | undefined {
    let isOvertaken = false;
    for (const { record } of this.#clients.get(client)?.receipts.values() ?? []) {
      isOvertaken ||= record.call > call;
      if (call < record.call || call >= record.call + record.calls) continue;
      const seq = record.firstSeq + call - record.call;
      return record.calls === 1 ? record : { ...record, firstSeq: seq, lastSeq: seq };
    }
    return isOvertaken ? "overtaken" : undefined;
  }

  /** Forgets a client that has said that it will repeat nothing. */
  forget(client: string): void {
    this.#clients.delete(client);
  }

  forgetOld(now: number): void {
    for (const [id, { time }] of this.#clients) if (now - time >= RECEIPT_LIFE_MS) this.#clients.delete(id);
  }

  /** Every receipt that still counts, with the number of the block that records it. */
  all(): { record: ReceiptRecord; number: number }[] {
    return [...this.#clients.values()].flatMap(({ receipts }) => [...receipts.values()]);
  }
}
