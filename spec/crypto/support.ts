import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { basename } from "node:path";
import { crc32 } from "node:zlib";
import { nodeDisk } from "../../lib/disk/node-disk.js";
import { BinaryFile } from "../format/reader/containers.js";
import { alter, range } from "../support/stores.js";

export const CIPHERS = ["aes-256-gcm", "chacha20-poly1305"];
export const [KEY, OTHER_KEY] = ["one", "other"].map((seed) => createHash("sha256").update(seed).digest());

/** In everything that `confide` gives the store, so that one search finds any of it. */
export const MARK = "CONFIDENTIAL";
/** With no codec, whatever is written in clear holds the mark whole. */
export const MARKED_CONFIG = { subjects: [`${MARK}.>`], compression: "none", blockSize: 4096 };

/** Puts the mark in a subject, key, header, id, payload, producer, cursor and consumer filter. */
export async function confide(stream) {
  const { lastSeq } = await stream.state();
  const appends = range(lastSeq + 1, lastSeq + 60).map((n) => {
    const options = { key: `${MARK}-key-${n}`, id: `${MARK}-id-${n}`, headers: { [MARK]: `${MARK}-value` } };
    return stream.append(`${MARK}.${n % 7}`, `${MARK}-payload-${n}`, options);
  });
  await Promise.all(appends);
  await stream.appendBatch([{ subject: `${MARK}.batch`, data: MARK }], { id: `${MARK}-batch-${lastSeq}` });
  const producer = await stream.producer({ id: `${MARK}-producer` });
  await producer.send(`${MARK}.sent`, MARK, { cursor: `${MARK}-cursor` });
  await producer.close();
  const consumer = await stream.consumer("worker", { subjects: `${MARK}.*` });
  for (const delivery of await consumer.fetch({ max: 3 })) await delivery.ack();
}

/** The real disk, keeping all that is ever written to it, so that files that come and go are seen too. */
export function recordingDisk() {
  const writes = [];
  return {
    ...nodeDisk,
    writes,
    pathsGiven: (text) => [...new Set(writes.filter(({ bytes }) => bytes.includes(text)).map(({ path }) => path))],
    async open(path, mode) {
      const file = await nodeDisk.open(path, mode);
      const calls = ["read", "sync", "truncate", "length", "lengthAt", "close"].map((call) => [
        call,
        file[call].bind(file),
      ]);
      const write = (bytes, position) => {
        writes.push({ path, bytes: Buffer.from(bytes) });
        return file.write(bytes, position);
      };
      return { ...Object.fromEntries(calls), write };
    },
  };
}

export const envelopesOf = (path) => new BinaryFile(readFileSync(path), basename(path)).envelopes();

/** Puts stored bytes at an offset, under checksums that are right for that place. */
export function plant(path, offset, stored) {
  alter(path, (bytes) => {
    const envelope = Buffer.concat([new BinaryFile(bytes, basename(path)).prefix(stored, offset), stored]);
    return Buffer.concat([bytes.subarray(0, offset), envelope, bytes.subarray(offset + envelope.length)]);
  });
}

/** Changes `store.json` or `meta.json` and its copy, under a checksum that is right. */
export function reword(path, change) {
  for (const each of [path, `${path}.copy`]) {
    alter(each, (bytes) => {
      const { checksum: _, ...fields } = JSON.parse(bytes);
      change(fields);
      return JSON.stringify({ ...fields, checksum: crc32(JSON.stringify(fields)) });
    });
  }
}
