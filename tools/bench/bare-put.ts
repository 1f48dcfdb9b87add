// The shortest program on the library that does what `blkstore put --subject-field subject` does to JSON Lines.

import { createReadStream } from "node:fs";
import { createInterface } from "node:readline";
import { FileStore } from "../../lib/index.js";

const [dir, name, file] = process.argv.slice(2);
const store = await FileStore.open(dir);
const stream = await store.stream(name);
const batch: { subject: string; data: string }[] = [];
for await (const data of createInterface({ input: createReadStream(file) })) {
  if (batch.push({ subject: JSON.parse(data).subject, data }) === 1000) await stream.appendBatch(batch.splice(0));
}
if (batch.length > 0) await stream.appendBatch(batch);
await store.close();
