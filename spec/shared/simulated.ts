// Openers on a simulated disk, so that a test can kill the holder at an exact point.

import { onTestFinished } from "vitest";
import { FileStore } from "../../lib/index.js";
import { Process } from "../crash/takeover/simulation.js";
import { Random } from "../support/random.js";
import { SimulatedClock } from "../support/simulated-clock.js";
import { SimulatedNetwork } from "../support/simulated-network.js";
import { Volume } from "../support/simulated-volume.js";

/** The first of the processes is the holder. Time stands still, except while `inTime` waits for its promise. */
export async function simulatedOpeners(count: number) {
  const [random, clock] = [new Random(1), new SimulatedClock()];
  const world = { random, clock, volume: new Volume(), network: new SimulatedNetwork(random) };
  const inTime = async (promise) => {
    let isSettled = false;
    const outcome = promise.finally(() => (isSettled = true));
    outcome.catch(() => {});
    while (!isSettled) await Promise.all([clock.advance(2), new Promise(setImmediate)]);
    return outcome;
  };
  const processes: Process[] = [];
  while (processes.length < count) {
    const process = new Process(world);
    const { disk, transport } = process;
    process.store = await inTime(FileStore.open("/store", { shared: true }, { disk, clock: process.clock, transport }));
    onTestFinished(() => process.kill());
    processes.push(process);
  }
  return { processes, inTime };
}
