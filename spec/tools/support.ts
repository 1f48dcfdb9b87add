import { spawn } from "node:child_process";
import { once } from "node:events";
import { join, resolve } from "node:path";
import { expect, onTestFinished } from "vitest";
import { FileStore } from "../../lib/index.js";
import { tempFolder } from "../support/folders.js";

const CLEAN_ENV = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^BLKSTORE_|^NO_COLOR$/.test(name)),
);

/** Starts a program. Its output so far is in `out` and `err`; `ended` adds its exit status. */
export function launch(program, args, env = {}) {
  const child = spawn(program, args.map(String), { env: { ...CLEAN_ENV, ...env } });
  const result = { out: "", err: "", status: undefined };
  child.stdout.setEncoding("utf8").on("data", (text) => (result.out += text));
  child.stderr.setEncoding("utf8").on("data", (text) => (result.err += text));
  child.stdin.on("error", () => {});
  onTestFinished(() => void child.kill("SIGKILL"));
  const ended = once(child, "close").then(([status]) => ({ ...result, status }));
  return { child, result, ended };
}

export function start(args, { env, tool = "blkstore" } = {}) {
  return launch(process.execPath, [resolve("tools", tool), ...args], env);
}

/** Runs `blkstore` to its end. */
export function run(args, { input = "", ...options } = {}) {
  const { child, ended } = start(args, options);
  child.stdin.end(input);
  return ended;
}

/** Runs a command that must succeed, and gives its output. */
export async function ok(args, options) {
  const { status, out, err } = await run(args, options);
  expect(status, err).toBe(0);
  return out;
}

export async function json(args, options) {
  return JSON.parse(await ok([...args, "--json"], options));
}

/** A path in a temporary folder, with nothing at it. */
export function freshPath(name = "store") {
  return join(tempFolder(), name);
}

export async function withStore(dir, work, options) {
  const store = await FileStore.open(dir, options);
  try {
    return await work(store);
  } finally {
    await store.close();
  }
}

/** A store whose stream S holds the payloads "1" to `count`, on the subjects n.odd and n.even. */
export async function numbers(count, config, options) {
  const dir = freshPath();
  const fill = async (store) => {
    const stream = await store.stream("S", config);
    const all = Array.from({ length: count }, (_, i) => stream.append(i % 2 ? "n.even" : "n.odd", `${i + 1}`));
    await Promise.all(all);
  };
  await withStore(dir, fill, options);
  return dir;
}

export function messagesOf(dir, name = "S", options = {}) {
  const readAll = async (store) => {
    const messages = [];
    for await (const message of (await store.stream(name)).read()) messages.push(message);
    return messages;
  };
  return withStore(dir, readAll, { readOnly: true, ...options });
}

export async function textsOf(...args) {
  return (await messagesOf(...args)).map((message) => message.text());
}

/** Messages like those of a log of requests, numbered from `from`, on four subjects in turn. */
export function records(from, count) {
  return Array.from({ length: count }, (_, at) => {
    const n = from + at;
    const record = { n, path: `/orders/${(n * 7919) % 9973}`, ms: (n * n) % 313, user: (n * 31_337) % 100_003 };
    return { subject: `orders.${n % 4}`, data: JSON.stringify({ ...record, level: "info", msg: "request done" }) };
  });
}
