// Holds a shared store for the `shared` suite until its input ends.

import { once } from "node:events";
import { FileStore } from "../../lib/index.js";

const store = await FileStore.open(process.argv[2], { shared: true });
console.log("holding");
await once(process.stdin.resume(), "end");
await store.close();
