// The messages that every store is given. Generated ones are the same on every run.

import { existsSync, readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { gunzipSync } from "node:zlib";

export interface Sample {
  subject: string;
  data: Buffer;
}

/** At most `count` messages. */
export type Workload = (count: number) => Sample[];

/** A seeded source of integers below a bound. */
export function randomBelow(seed: number): (bound: number) => number {
  let counter = seed;
  return (bound) => {
    counter = (counter + 0x9e3779b9) | 0;
    let mixed = Math.imul(counter ^ (counter >>> 16), 0x85ebca6b);
    mixed = Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35);
    return Math.floor((((mixed ^ (mixed >>> 16)) >>> 0) / 2 ** 32) * bound);
  };
}

/** One 32-byte payload on one subject: 78 logical bytes a message. */
function constant(count: number): Sample[] {
  return Array(count).fill({ subject: "WITH_COMPRESSION", data: Buffer.from("q7Vn2XbR9tLc4HsW0yKe6MdZ1uPa8GfJ") });
}

const REGIONS = ["eu", "us", "apac", "latam"];
const STATUSES = ["created", "paid", "packed", "shipped", "delivered", "refunded"];
const CHANNELS = ["web", "ios", "android", "store"];

/** JSON events of about 255 bytes, each with a random id, on 10,000 subjects. */
function orders(count: number): Sample[] {
  const below = randomBelow(1);
  const anyOf = (choices: string[]): string => choices[below(choices.length)];
  const hexDigits = (): string => (2 ** 32 + below(2 ** 32)).toString(16).slice(1);
  const subjects = Array.from({ length: 10_000 }, (_, customer) => `orders.${REGIONS[customer % 4]}.c${customer}`);
  let clock = Date.parse("2026-01-01T00:00:00Z");

  return Array.from({ length: count }, () => {
    const customer = below(subjects.length);
    const lines: string[] = [];
    let total = 0;
    for (let left = below(3); left >= 0; left--) {
      const product = below(500);
      const quantity = below(4) + 1;
      const cents = 25 * product + 199;
      lines.push(`{"sku":"SKU-${product + 1000}","quantity":${quantity},"cents":${cents}}`);
      total += quantity * cents;
    }
    clock += below(40);
    const json =
      `{"id":"${hexDigits()}${hexDigits()}","customer":"c${customer}","status":"${anyOf(STATUSES)}",` +
      `"channel":"${anyOf(CHANNELS)}","currency":"EUR","at":"${new Date(clock).toISOString()}",` +
      `"items":[${lines}],"total":${total},"gift":${below(20) === 0}}`;
    return { subject: subjects[customer], data: Buffer.from(json) };
  });
}

/** Incompressible 1 KiB payloads on 16 subjects. */
function noise(count: number): Sample[] {
  const below = randomBelow(2);
  return Array.from({ length: count }, (_, index) => ({
    subject: `blobs.b${index % 16}`,
    data: Buffer.from(new Uint32Array(256).map(() => below(2 ** 32)).buffer),
  }));
}

export const GENERATED = { constant, orders, noise };

/** A JSON Lines file of `{"subject", "data"}`, gzipped if its name says so. Its records are never repeated. */
export function recorded(path: string): Workload {
  return (count) => {
    const bytes = path.endsWith(".gz") ? gunzipSync(readFileSync(path)) : readFileSync(path);
    const lines = bytes.toString().trim().split("\n", count);
    return lines.map((line, index) => {
      try {
        const { subject, data } = JSON.parse(line);
        if (typeof subject === "string" && typeof data === "string") return { subject, data: Buffer.from(data) };
      } catch {
        // Reported below, with the line's number.
      }
      throw new Error(`Line ${index + 1} of ${path} is not {"subject": string, "data": string}.`);
    });
  };
}

/** The files of records in the folder that BLKSTORE_DATA names, if it is set. */
export function usualDataFiles(): string[] {
  const folder = process.env.BLKSTORE_DATA;
  if (!folder) return [];
  return readdirSync(folder)
    .filter((name) => /\.jsonl(\.gz)?$/.test(name))
    .map((name) => join(folder, name));
}

/** A workload for each `records/NAME.gz` in that folder. Each line is a payload, and all have one subject. */
export function lineWorkloads(): Record<string, Workload> {
  const folder = join(process.env.BLKSTORE_DATA ?? "", "records");
  if (!process.env.BLKSTORE_DATA || !existsSync(folder)) return {};
  const linesOf = (name: string, count: number): Sample[] => {
    const lines = gunzipSync(readFileSync(join(folder, name)))
      .toString("latin1")
      .split("\n", count);
    return lines.filter(Boolean).map((line) => ({ subject: "events.a", data: Buffer.from(line, "latin1") }));
  };
  const names = readdirSync(folder).filter((name) => name.endsWith(".gz"));
  return Object.fromEntries(names.map((name) => [workloadName(name), (count: number) => linesOf(name, count)]));
}

/** A file's workload is named after the file, up to its first dot. */
export function workloadName(path: string): string {
  return basename(path).split(".")[0];
}

export function logicalBytesOf({ subject, data }: Sample): number {
  return 30 + Buffer.byteLength(subject) + data.length;
}

/** Consecutive runs of `size` messages. */
export function* batchesOf(samples: Sample[], size = 1000): Generator<Sample[]> {
  for (let at = 0; at < samples.length; at += size) yield samples.slice(at, at + size);
}

/** The payloads end to end, up to `bytes` of them, in chunks of 64 KiB. */
export function payloadChunks(workload: Workload, bytes: number): Buffer[] {
  const meanBytes = Buffer.concat(workload(100).map(({ data }) => data)).length / 100;
  const all = Buffer.concat(workload(Math.ceil((1.5 * bytes) / meanBytes)).map(({ data }) => data)).subarray(0, bytes);
  return Array.from({ length: Math.ceil(all.length / 65_536) }, (_, index) =>
    all.subarray(index * 65_536, (index + 1) * 65_536),
  );
}
