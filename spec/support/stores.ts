import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { FileStore, StoreError } from "../../lib/index.js";
import { tempFolder } from "./folders.js";

/** A store on real files, with a clock that the test moves. It is closed when the test ends. */
export async function testStore(options = {}, config = undefined, dependencies = {}) {
  const fixture = {
    dir: join(tempFolder(), "store"),
    events: [],
    now: Date.UTC(2026, 0, 1),
    store: undefined,
    stream: undefined,
    streamPath: (...names) => join(fixture.dir, "streams", "S", ...names),
    blockPath: (index) => fixture.streamPath("msgs", `${index}.blk`),
    blockFiles: () =>
      readdirSync(fixture.streamPath("msgs")).sort((a, b) => Number.parseInt(a, 10) - Number.parseInt(b, 10)),
    eventsOf: (type) => fixture.events.filter((event) => event.type === type),
    async open(more = {}, streamConfig = undefined) {
      const hooks = { now: () => fixture.now, onEvent: (event) => fixture.events.push(event) };
      fixture.store = await FileStore.open(fixture.dir, { ...hooks, ...options, ...more }, dependencies);
      fixture.stream = await fixture.store.stream("S", streamConfig);
      return fixture.stream;
    },
    /** Closes the store, lets the test at its files, and opens it again. */
    async reopen(meanwhile = () => {}, more = {}) {
      await fixture.store.close();
      await meanwhile();
      return fixture.open(more);
    },
  };
  onTestFinished(() => fixture.store?.close());
  await fixture.open({}, config);
  return fixture;
}

export async function collect(iterable) {
  const all = [];
  for await (const item of iterable) all.push(item);
  return all;
}

export const seqs = async (stream, options = undefined) => (await collect(stream.read(options))).map(({ seq }) => seq);
export const texts = async (stream, options = undefined) =>
  (await collect(stream.read(options))).map((message) => message.text());
export const range = (first, last) => Array.from({ length: last - first + 1 }, (_, at) => first + at);

/** Text that hardly compresses, and is the same for the same number. */
export function noisy(number, length = 100) {
  let [text, state] = [`${number}:`, number * 2654435761 + 1];
  while (text.length < length) {
    state = (Math.imul(state ^ (state >>> 15), 2246822519) + 374761393) >>> 0;
    text += state.toString(36);
  }
  return text.slice(0, length);
}

/** Appends `noisy` messages in batches, on the subjects s.0 to s.9, numbered by their sequences. */
export async function fill(stream, count, { length = 100, batch = 10 } = {}) {
  const { lastSeq } = await stream.state();
  const messages = range(lastSeq + 1, lastSeq + count).map((seq) => ({
    subject: `s.${seq % 10}`,
    data: noisy(seq, length),
  }));
  const batches = range(0, Math.ceil(count / batch) - 1).map((at) => messages.slice(at * batch, (at + 1) * batch));
  await Promise.all(batches.map((each) => stream.appendBatch(each)));
}

/** Returns the error, once it has proved to be a StoreError with this code. */
export async function refusal(promise, code) {
  const error = await promise.then(
    () => expect.unreachable(`expected ${code}`),
    (thrown) => thrown,
  );
  expect(error).toBeInstanceOf(StoreError);
  expect(error.code, error.message).toBe(code);
  return error;
}

/** Every file below a folder, by its relative path. */
export function filesIn(dir) {
  const paths = readdirSync(dir, { recursive: true }).filter((path) => statSync(join(dir, path)).isFile());
  return new Map(paths.sort().map((path) => [path, readFileSync(join(dir, path))]));
}

export const filesHolding = (dir, text) =>
  [...filesIn(dir)].filter(([, bytes]) => bytes.includes(text)).map(([path]) => path);

export function alter(path, change) {
  const bytes = readFileSync(path);
  writeFileSync(path, change(bytes) ?? bytes);
}

/** Inverts bytes of a file. A negative offset counts from its end. */
export function flip(path, offset, length = 1) {
  alter(path, (bytes) => {
    for (let at = 0; at < length; at++) bytes[(offset < 0 ? bytes.length : 0) + offset + at] ^= 0xff;
  });
}
