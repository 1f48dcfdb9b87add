// Appends until it is killed, while it follows to an archive. After each snapshot it prints how far it has come.
import { archive } from "../../dist/lib/archive/index.js";
import { FileStore } from "../../dist/lib/index.js";

const [dir, url] = process.argv.slice(2);
const store = await FileStore.open(dir);
const stream = await store.stream("S", { blockSize: 65_536 });
let acknowledged = (await stream.state()).lastSeq;
void archive(store, url, { follow: true, intervalMs: 100, onSnapshot: () => console.log(`snapshot ${acknowledged}`) });
for (;;) {
  acknowledged = (await stream.append("a", `${acknowledged + 1}`.padEnd(300))).seq;
}
