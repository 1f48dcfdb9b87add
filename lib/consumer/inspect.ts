// Reads consumers' journals as they lie on disk, for `verify` and for read-only stores. Nothing here writes.

import type { Consumer, ConsumerConfig, ConsumerState } from "../api/consumer.js";
import type { Damage } from "../api/stream.js";
import { quote, readOnlyError, StoreError } from "../message/errors.js";
import { drained } from "../queue/drained.js";
import { listUnsettled } from "../queue/unsettled.js";
import { isCorrupt } from "../util/bytes.js";
import { sameJson } from "../util/same-json.js";
import { AckStates } from "./ack-states.js";
import { applyConfig, configOf } from "./config.js";
import { Deferrals } from "./delivery/deferrals.js";
import { unsettledPage } from "./listing.js";
import { forgetGone, stateOf } from "./position.js";
import type { ConsumerSource } from "./source.js";
import { AckState } from "./state/ack-state.js";
import { replay } from "./state/records.js";

export function noSuchConsumer(source: ConsumerSource, name: string): StoreError {
  const problem = `The stream ${quote(source.streamName)} has no consumer ${quote(name)}`;
  return new StoreError("NOT_FOUND", `${problem}. Create it with stream.consumer() in a store that may write.`);
}

/** Returns the damage to a consumer's journal, if any. It is healable if the consumer's state is `inMemory`. */
export async function findDamage(source: ConsumerSource, name: string, inMemory: boolean): Promise<Damage | undefined> {
  const damage = (problem: string): Damage => ({
    file: source.journals.pathOf(name),
    reason: `the state of the consumer ${quote(name)} is ${problem}`,
    healable: inMemory,
  });
  try {
    const records = await source.journals.read(name);
    if (records) replay(name, records);
    return records || !inMemory ? undefined : damage("missing");
  } catch (error) {
    if (isCorrupt(error)) return damage("damaged");
    throw error;
  }
}

/** Opens a consumer of a read-only store. Its `state` reads the journal each time, and so follows a live writer. */
export async function viewConsumer(source: ConsumerSource, name: string, config: ConsumerConfig): Promise<Consumer> {
  const load = async (): Promise<AckState> => {
    const records = await source.journals.read(name);
    const ackState = records && replay(name, records);
    if (ackState instanceof AckState) return ackState;
    throw noSuchConsumer(source, name);
  };
  const { settings } = await load();
  if (!sameJson(settings, applyConfig(settings, config, source.streamName))) throw readOnlyError();
  const look = async (): Promise<ConsumerState> => {
    const [ackState, waiting] = [await load(), new AckStates()];
    waiting.add(ackState);
    const dropped = await source.droppedByNow(waiting, ackState.id);
    await forgetGone(source, ackState, (seq) => ackState.settle(seq));
    return { ...(await stateOf(source, ackState, new Deferrals(source, ackState, () => {}))), dropped };
  };
  const state = (): Promise<ConsumerState> => source.withExactTotals(look);
  return {
    name,
    config: configOf(settings),
    state,
    unsettled: (options) =>
      listUnsettled(options, () => {
        const loading = load();
        return async (request) => {
          const ackState = await loading;
          return source.withExactTotals(() => unsettledPage(source, ackState, request));
        };
      }),
    retry: () => Promise.reject(readOnlyError()),
    drained: (options) => drained({ state }, source.clock, options),
    work: () => Promise.reject(readOnlyError()),
    reset: () => Promise.reject(readOnlyError()),
    fetch: () => Promise.reject(readOnlyError()),
    consume: () => ({ [Symbol.asyncIterator]: () => ({ next: () => Promise.reject(readOnlyError()) }) }),
  };
}
