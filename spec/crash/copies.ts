// A backup, or a store restored from an archive, must show what a crash at one instant would have left.

import type { Encryption } from "../../lib/api/store.js";
import { FileStore } from "../../lib/index.js";
import { SimulatedClock } from "../support/simulated-clock.js";
import type { SimulatedDisk } from "../support/simulated-disk.js";
import type { Application } from "./application.js";
import { STREAM_NAMES, type StreamName } from "./history.js";
import { demand, type FetchEvent, Violation, within } from "./model/events.js";
import type { Picture, StoreModel } from "./model/store-model.js";
import { isWrongSecret } from "./openers.js";
import { takePicture } from "./picture.js";
import { ACK_WAIT_MS, EVERYTHING } from "./steps/consume.js";
import { checkFiles } from "./traces.js";

/** The model at one moment, and the secrets that might have opened the store then. */
export interface Instant {
  model: StoreModel;
  secrets: (Encryption | undefined)[];
}

export function instantOf({ model, encryption, nextEncryption }: Application): Instant {
  return { model: model.copy(), secrets: nextEncryption ? [encryption, nextEncryption] : [encryption] };
}

/** Opens the copy in a folder, which must show one of these instants. It uses up their models and the disk. */
export async function judgeCopy(folder: string, instants: Instant[], disk: SimulatedDisk, now: number) {
  const clock = new SimulatedClock({ now });
  const secrets = new Set(instants.flatMap((instant) => instant.secrets));
  demand(await disk.stat(folder).catch(() => false), () => "a power cut takes its folder away");
  const files = disk.snapshot(folder);
  const { store, secret } = await openCopy(folder, secrets, { disk, clock });
  try {
    const picture = await takePicture(store, (call) => call());
    const fetches = await drainAll(store, picture, clock);
    const complaints = new Set<string>();
    for (const { model } of instants.filter((instant) => instant.secrets.includes(secret))) {
      try {
        model.note("restart", now);
        model.judge(picture, now);
        model.note("timePassed", clock.now());
        for (const [name, fetch] of fetches) model.streams[name].record(fetch, clock.now());
        for (const name of STREAM_NAMES) within(`Stream ${name}`, () => model.streams[name].follow(picture.letters));
        return checkFiles(files, model.erased, secret !== undefined);
      } catch (error) {
        if (!(error instanceof Violation)) throw error;
        complaints.add(error.message);
      }
    }
    throw new Violation(`it shows no one instant. ${[...complaints].join("\n  or at another instant, ")}`);
  } finally {
    disk.kill();
  }
}

export async function openCopy(folder: string, secrets: Iterable<Encryption | undefined>, dependencies) {
  for (const secret of secrets) {
    try {
      const options = { encryption: secret, create: false, onEvent: () => {} };
      return { store: await FileStore.open(folder, options, dependencies), secret };
    } catch (error) {
      if (!isWrongSecret(error)) throw error;
    }
  }
  throw new Violation("no secret that the store had meanwhile opens it");
}

/** Checks every byte, and then has each consumer hand out all that it still owes. */
async function drainAll(store: FileStore, picture: Picture, clock: SimulatedClock) {
  for (const name of await store.streamNames()) {
    const { ok, damage } = await (await store.stream(name)).verify();
    demand(ok, () => `verify found ${JSON.stringify(damage)}`);
  }
  const consumers = [];
  for (const name of STREAM_NAMES) {
    for (const each of picture.streams[name]?.consumerNames ?? [])
      consumers.push({ name, consumer: await (await store.stream(name)).consumer(each) });
  }
  // A consumer notices that the clock was set back only when it is next asked something.
  for (const { consumer } of consumers) await consumer.state();
  if (consumers.length > 0) await clock.advance(2 * ACK_WAIT_MS);
  const fetches: [StreamName, FetchEvent][] = [];
  for (const { name, consumer } of consumers) {
    const deliveries = await consumer.fetch({ max: EVERYTHING });
    fetches.push([name, { type: "fetch", consumer: consumer.name, deliveries, exhaustive: true }]);
  }
  return fetches;
}
