// Takes, checks and releases a store's lock on request, as a child process or a worker.
import { parentPort } from "node:worker_threads";
import { nodeDisk } from "../../dist/lib/disk/node-disk.js";

let lock;
const requests = {
  async lock(folder) {
    lock = await nodeDisk.lock(folder);
  },
  check: () => lock.check(),
  release: () => lock.release(),
  signalListeners: () => process.listenerCount("SIGTERM"),
};

const reply = (answer) => (parentPort ? parentPort.postMessage(answer) : process.send(answer));
(parentPort ?? process).on("message", async ([request, folder]) => {
  try {
    reply({ result: (await requests[request](folder)) ?? "ok" });
  } catch (error) {
    reply({ result: error.code, message: error.message });
  }
});
