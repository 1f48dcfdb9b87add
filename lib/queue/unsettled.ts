// The part of `unsettled` and `retry` that every kind of store shares: the arguments, and going through the pages.

import type { Consumer, Unsettled } from "../api/consumer.js";
import { checkOptions, checkValue, integer, oneOf, type Rules } from "../message/options.js";

export type UnsettledOptions = Parameters<Consumer["unsettled"]>[0];

/** Asks for the first `max` unsettled messages at or after `from`. An answer with fewer is the last. */
export interface PageRequest {
  state: Unsettled["state"] | undefined;
  from: number;
  max: number;
}

const PAGE_LENGTH = 128;
const STATE = oneOf("leased", "retrying", "delayed", "exhausted");

export const PAGE_RULES: Rules<PageRequest> = { state: STATE, from: integer(1), max: integer(1) };

export function checkRetry(seq: number): void {
  checkValue(seq, integer(0), "sequence of retry");
}

/** Does what `Consumer.unsettled` describes. `start` is called for each pass, and gives the way to read its pages. */
export function listUnsettled(
  options: UnsettledOptions,
  start: () => (request: PageRequest) => Promise<Unsettled[]>,
): AsyncIterable<Unsettled> {
  checkOptions(options, { state: STATE, limit: integer(0) }, "the options of unsettled");
  const { state, limit = Number.POSITIVE_INFINITY } = options ?? {};
  return {
    async *[Symbol.asyncIterator]() {
      const readPage = start();
      for (let [from, left] = [1, limit]; left > 0; left -= PAGE_LENGTH) {
        const page = await readPage({ state, from, max: Math.min(left, PAGE_LENGTH) });
        from = (page.at(-1)?.seq ?? 0) + 1;
        yield* page;
        if (page.length < PAGE_LENGTH) return;
      }
    },
  };
}
