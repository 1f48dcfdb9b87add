// Reads consumers' journals as they lie on disk, for `verify` and for read-only stores. Nothing here writes.

import type { Consumer, ConsumerConfig, ConsumerState } from "../api/consumer.js";
import type { Damage } from "../api/stream.js";
import { quote, readOnlyError, StoreError } from "../message/errors.js";
import { drained } from "../queue/drained.js";
import { isCorrupt } from "../util/bytes.js";
import { sameJson } from "../util/same-json.js";
import { applyConfig, configOf } from "./config.js";
import { Deferrals } from "./delivery/deferrals.js";
import type { ConsumerHost } from "./host.js";
import { forgetGone, stateOf } from "./position.js";
import { AckState } from "./state/ack-state.js";
import { replay } from "./state/records.js";

export function noSuchConsumer(host: ConsumerHost, name: string): StoreError {
  const problem = `The stream ${quote(host.streamName)} has no consumer ${quote(name)}`;
  return new StoreError("NOT_FOUND", `${problem}. Create it with stream.consumer() in a store that may write.`);
}

/** Returns the damage to a consumer's journal, if any. It is healable if the consumer's state is `inMemory`. */
export async function findDamage(host: ConsumerHost, name: string, inMemory: boolean): Promise<Damage | undefined> {
  const damage = (problem: string): Damage => ({
    file: host.journals.pathOf(name),
    reason: `the state of the consumer ${quote(name)} is ${problem}`,
    healable: inMemory,
  });
  try {
    const records = await host.journals.read(name);
    if (records) replay(name, records);
    return records || !inMemory ? undefined : damage("missing");
  } catch (error) {
    if (isCorrupt(error)) return damage("damaged");
    throw error;
  }
}

/** Opens a consumer of a read-only store. Its `state` reads the journal each time, and so follows a live writer. */
export async function viewConsumer(host: ConsumerHost, name: string, config: ConsumerConfig): Promise<Consumer> {
  const load = async (): Promise<AckState> => {
    const records = await host.journals.read(name);
    const ackState = records && replay(name, records);
    if (ackState instanceof AckState) return ackState;
    throw noSuchConsumer(host, name);
  };
  const { settings } = await load();
  if (!sameJson(settings, applyConfig(settings, config, host.streamName))) throw readOnlyError();
  const state = async (): Promise<ConsumerState> => {
    const ackState = await load();
    await forgetGone(host, ackState, (seq) => ackState.settle(seq));
    return stateOf(host, ackState, new Deferrals(host, ackState, () => {}));
  };
  return {
    name,
    config: configOf(settings),
    state,
    drained: (options) => drained({ state }, host.clock, options),
    work: () => Promise.reject(readOnlyError()),
    reset: () => Promise.reject(readOnlyError()),
    fetch: () => Promise.reject(readOnlyError()),
    consume: () => ({ [Symbol.asyncIterator]: () => ({ next: () => Promise.reject(readOnlyError()) }) }),
  };
}
