// Imports numbered rows from wherever the last run got to, and prints a line when some are stored.
import { FileStore } from "blkstore";

const [folder, rows] = process.argv.slice(2);
const store = await FileStore.open(folder);
const stream = await store.stream("ROWS", { blockSize: 256 * 1024 });
const producer = await stream.producer({ id: "import", bufferBytes: 64 * 1024, batchSize: 4096, compression: "s2" });
const first = Number(producer.cursor ?? 0) + 1;
for (let row = first; row <= Number(rows); row++) {
  await producer.ready();
  const sent = producer.send("rows", `${row}`, { cursor: `${row}` });
  if (row === first) sent.then(() => console.log(`resumed at ${first}`));
}
await producer.close();
await store.close();
