import { FileStore } from "../../lib/index.js";
import { SimulatedClock } from "./simulated-clock.js";

/** Opens a store and its stream "S" on a disk, with timers that fire only when the test moves the clock. */
export async function openOn(disk, options = {}, config = undefined, dir = "/store") {
  const [events, clock] = [[], new SimulatedClock()];
  const store = await FileStore.open(dir, { onEvent: (event) => events.push(event), ...options }, { disk, clock });
  return { store, stream: await store.stream("S", config), events, clock };
}

/** The same disk as a slower process sees it: each call first waits for `pause(call, path)`. */
export function delayed(disk, pause) {
  const slow = (target, calls, pathOf) =>
    Object.fromEntries(
      calls.map((call) => [
        call,
        async (...args) => {
          await pause(call, pathOf(args));
          const result = await target[call](...args);
          return call === "open"
            ? {
                ...slow(result, ["read", "write", "sync", "truncate", "length", "close"], () => args[0]),
                lengthAt: (path) => result.lengthAt(path),
              }
            : result;
        },
      ]),
    );
  const calls = ["open", "rename", "unlink", "makeFolder", "removeFolder", "syncFolder", "list", "stat", "lock"];
  return slow(disk, calls, ([path]) => path);
}

/** A pause for `delayed` that is mostly nothing, and now and then long enough for another process to do much. */
export function stalls(random, chance) {
  return async () => {
    for (let turns = random.chance(chance) ? random.below(150) : 0; turns > 0; turns--) await new Promise(setImmediate);
  };
}
