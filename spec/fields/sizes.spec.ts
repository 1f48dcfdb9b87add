import { brotliCompressSync, constants } from "node:zlib";
import { expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { randomInts } from "../s2-wasm/inputs.js";
import { chunkOf, expectRoundTrip, times } from "./inputs.js";

const pick = randomInts(1);
const word = () => times(4 + pick(6), () => String.fromCharCode(97 + pick(26))).join("");
const words = times(2000, word);
const some = () => words[pick(1 + pick(words.length))];
const time = (at) => new Date(1.8e12 + 977 * at).toISOString();
const hex = (length) => times(length, () => pick(16).toString(16)).join("");

// Each has the most that it may take, as a share of what the last stage alone makes of it.
const kinds = {
  "counters and times": [0.2, (at) => JSON.stringify({ seq: 5000 + 3 * at, at: time(at), level: pick(4) })],
  "rows of CSV": [0.5, (at) => `${time(at)},"${words[pick(9)]}, Inc.",${(at / 7).toFixed(2)},${pick(100)}`],
  "lines of a log": [0.7, (at) => `${time(at)} sshd[${at >> 2}]: refused 10.0.${pick(4)}.${pick(256)} id=${hex(8)}`],
  "nested arrays": [0.4, (at) => JSON.stringify(times(1 + pick(4), (n) => [9000 + at + n, 70_000 - 2 * at]))],
  "a name inside other fields": [
    0.7,
    (_at, login = word()) => JSON.stringify({ login, url: `https://a.test/${login}`, keys: `/u/${login}/keys` }),
  ],
  "headers before JSON": [0.3, (at) => `NATS/1.0\r\nTrace: ${at}\r\n\r\n${JSON.stringify({ at: time(at) })}`],
  prose: [1, (at) => JSON.stringify({ id: at, text: times(5 + pick(30), some).join(" ") })],
  "keys that are data": [
    1.05,
    () => JSON.stringify({ counts: Object.fromEntries(times(5, () => [some(), pick(99)])) }),
  ],
};

it.each(Object.keys(kinds))("shrinks %s", async (kind) => {
  const [most, make] = kinds[kind];
  const chunk = chunkOf(times(3000, make));
  const whole = brotliCompressSync(chunk.bodies, { params: { [constants.BROTLI_PARAM_QUALITY]: 5 } });
  expect((await expectRoundTrip(chunk)).length / whole.length).toBeLessThan(most);
});

it("predicts a value from the last on the same subject", async () => {
  const meters = times(50, () => pick(1e9));
  const order = times(3000, () => pick(50));
  const texts = order.map((meter) => `{"total":${meters[meter]++}}`);
  expect((await expectRoundTrip(chunkOf(texts, (at) => order[at]))).length).toBeLessThan(600);
});

it("lets chunks of free text grow, so that passages which recur far apart are shared", async () => {
  // Each passage comes again some 400 kB later, which is further than a chunk of fields reaches.
  const passages = times(2000, () => times(25, word).join(" "));
  const messages = times(10_000, (at) => ({ subject: "notes", data: `{"text":"${passages[at % 2000]} ${word()}"}` }));
  const store = await FileStore.memory();
  const stream = await store.stream("S", { compression: "fields" });
  await stream.appendBatch(messages);
  await stream.seal();
  const { blocks } = await stream.usage();
  await store.close();
  // Random letters take 0.6 of their size if nothing is shared.
  expect(blocks[0].fileBytes / messages.reduce((sum, { data }) => sum + data.length, 0)).toBeLessThan(0.53);
});
