// Plays one scene and then leaves the process to end, or not, by itself.
import { FileStore } from "blkstore";

const [folder, scene] = process.argv.slice(2);
const store = await FileStore.open(folder);
const stream = await store.stream("S");
await stream.append("a", "");
const consumer = await stream.consumer("c", { ackWaitMs: 3_600_000 });

for await (const message of consumer.consume()) {
  console.log("ready");
  if (scene === "ignores an ack that fails") await store.close();
  if (scene !== "holds a lease") message.ack();
  if (scene !== "waits") break;
}
