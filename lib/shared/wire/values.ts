// Encodes the arguments and results of calls. Any plain data crosses, so a new option or field needs no change here.
//
// A wrong argument must arrive as wrong as it was, since the holder is the one who checks it. That rules out JSON, and
// the format of `v8.serialize` differs between the runtimes that may share a store.

import { isDate, isMap, isNativeError, isUint8Array } from "node:util/types";
import type { Data } from "../../api/message.js";
import { type ErrorCode, StoreError } from "../../message/errors.js";
import { StoredMessage } from "../../message/message.js";
import { ByteReader, ByteWriter, malformed } from "../../util/bytes.js";
import { nameIn } from "./field-names.js";

/** Each value starts with one of these bytes. */
const Tag = {
  undefined: 0,
  null: 1,
  false: 2,
  true: 3,
  integer: 4,
  number: 5,
  bigint: 6,
  text: 7,
  /** A string with a lone surrogate, which UTF-8 cannot hold. */
  illFormedText: 8,
  bytes: 9,
  date: 10,
  array: 11,
  object: 12,
  map: 13,
  error: 14,
  callback: 15,
  signal: 16,
  /** Something that no call accepts, such as a symbol or a `Set`. */
  other: 17,
  /** `{ subject, data }`, of which a batch may have thousands. */
  newMessage: 18,
  storedMessage: 19,
  /** `{ subject, data, options }`, which is one append of a run. */
  append: 20,
  /** An array of nothing but stored messages, such as a page. */
  storedMessages: 21,
  /** An `append` with null for its data. */
  tombstone: 22,
} as const;

const MAX_DEPTH = 16;
/** A value may take one byte to encode and many to hold, so their number is limited as well as their bytes. */
const MAX_VALUES = 16_000_000;
export const KEPT_BUFFER_BYTES = 4 * 1024 * 1024;
const SHORT_TEXT = 32;
/** The fields that every stored message has, which come first among its keys. */
const MESSAGE_FIELDS = 6;
const LONE_SURROGATE = /\p{Cs}/u;
const NO_BYTES = Buffer.alloc(0);

/** The messages of a list count their sequences and times from these, which keeps the varints short. */
type Least = Pick<StoredMessage, "seq" | "timestamp">;
const ZERO: Least = { seq: 0, timestamp: 0 };

/** The functions among a call's arguments. They stay with the caller, and stand-ins go in their place. */
export interface LiveArguments {
  callbacks?: ((...args: unknown[]) => unknown)[];
}

/** Makes the stand-ins for a call's functions and signal. */
export interface StandIns {
  callback(index: number): (...args: unknown[]) => void;
  readonly signal: AbortSignal;
}

let spareWriter: ByteWriter | undefined;
let spareRunWriter: ByteWriter | undefined;

/** A list of appends that is encoded as it grows. It can be passed to `encode` once, and arrives as an array. */
export class EncodedAppends {
  count = 0;
  readonly #writer = spareRunWriter ?? new ByteWriter(4096);

  constructor() {
    spareRunWriter = undefined;
  }

  get bytes(): number {
    return this.#writer.length;
  }

  /** The subject must be well formed, and `options` must be what `encode` returned. */
  add(subject: string, data: Data, options: Uint8Array | undefined): void {
    writeText(this.#writer.u8(data === null ? Tag.tombstone : Tag.append), subject);
    if (data !== null) writeBytes(this.#writer, data);
    if (options) this.#writer.bytes(options);
    else this.#writer.u8(Tag.undefined);
    this.count++;
  }

  moveTo(writer: ByteWriter): void {
    writer.u8(Tag.array).varint(this.count).append(this.#writer);
    this.#writer.clear();
    spareRunWriter = this.#writer;
  }
}

/** Whether this is a string that UTF-8 can hold. */
export function isWellFormed(value: unknown): value is string {
  return typeof value === "string" && (isShortAscii(value) || !LONE_SURROGATE.test(value));
}

/** Returns the bytes of a value, and notes its functions in `live`. */
export function encode(
  value: unknown,
  live: LiveArguments = {},
  allocate: (length: number) => Buffer = Buffer.allocUnsafe,
): Buffer {
  // A getter of the application's may run meanwhile and encode something else, so the writer is taken, not shared.
  const writer = spareWriter ?? new ByteWriter(4096);
  spareWriter = undefined;
  write(writer, value, live, 0);
  if (writer.length > KEPT_BUFFER_BYTES) return writer.finish();
  const bytes = allocate(writer.length);
  bytes.set(writer.finish());
  writer.clear();
  spareWriter = writer;
  return bytes;
}

/** Throws if the bytes are not exactly one value. Byte arrays in the result are views of `bytes`. */
export function decode(bytes: Uint8Array, standIns?: StandIns): unknown {
  const reader = new ByteReader(bytes);
  const value = new Decoder(reader, standIns).read(0);
  if (!reader.done) throw malformed("bytes follow the value");
  return value;
}

/** What is thrown crosses as an error, even if it comes from another realm or is no error at all. */
export function asError(thrown: unknown): Error {
  return thrown instanceof Error ? thrown : new Error(String(Object(thrown).message ?? thrown));
}

function write(writer: ByteWriter, value: unknown, live: LiveArguments, depth: number): void {
  if (typeof value === "string") {
    if (isWellFormed(value)) writeText(writer.u8(Tag.text), value);
    else writer.u8(Tag.illFormedText).text(JSON.stringify(value));
  } else if (typeof value === "number") {
    if (Number.isSafeInteger(value) && value >= 0) writer.u8(Tag.integer).varint(value);
    else writer.u8(Tag.number).text(String(value));
  } else if (value === undefined) writer.u8(Tag.undefined);
  else if (value === null) writer.u8(Tag.null);
  else if (typeof value === "object") writeObject(writer, value, live, depth + 1);
  else if (typeof value === "boolean") writer.u8(value ? Tag.true : Tag.false);
  else if (typeof value === "bigint") writer.u8(Tag.bigint).text(String(BigInt.asIntN(128, value)));
  else if (typeof value === "function") {
    live.callbacks ??= [];
    writer.u8(Tag.callback).varint(live.callbacks.push((...args) => value(...args)) - 1);
  } else writer.u8(Tag.other);
}

function writeObject(writer: ByteWriter, value: object, live: LiveArguments, depth: number): void {
  if (depth > MAX_DEPTH) {
    const problem = `An argument is nested more than ${MAX_DEPTH} deep, or contains itself`;
    throw new StoreError("INVALID_ARGUMENT", `${problem}. Pass plain options, and data as a string or a Uint8Array.`);
  }
  if (Array.isArray(value) && value.length > 0 && value.every((item) => item instanceof StoredMessage)) {
    writeStoredMessages(writer.u8(Tag.storedMessages), value, depth + 1);
  } else if (Array.isArray(value)) {
    writer.u8(Tag.array).varint(value.length);
    for (const item of value) write(writer, item, live, depth);
  } else if (Object.getPrototypeOf(value) === Object.prototype) {
    if (isBareMessage(value)) writeBytes(writeText(writer.u8(Tag.newMessage), value.subject), value.data);
    else writeFields(writer.u8(Tag.object), value, Object.keys(value), live, depth);
  } else if (value instanceof StoredMessage)
    writeStoredMessage(writeText(writer.u8(Tag.storedMessage), value.subject), value, ZERO, depth);
  else if (value instanceof EncodedAppends) value.moveTo(writer);
  else if (isUint8Array(value)) writeBytes(writer.u8(Tag.bytes), value);
  else if (isDate(value)) writer.u8(Tag.date).text(String(value.getTime()));
  else if (isMap(value)) write(writer.u8(Tag.map), [...value].flat(), live, depth);
  else if (isNativeError(value) || value instanceof Error) writeError(writer, value, depth);
  else if (value instanceof AbortSignal) writer.u8(Tag.signal);
  else if (Object.prototype.toString.call(value) !== "[object Object]") writer.u8(Tag.other);
  else writeFields(writer.u8(Tag.object), value, fieldsOfInstance(value), live, depth);
}

function isBareMessage(value: object): value is { subject: string; data: string | Uint8Array } {
  for (const field in value) if (field !== "subject" && field !== "data") return false;
  const { subject, data }: { subject?: unknown; data?: unknown } = value;
  return isWellFormed(subject) && (typeof data === "string" || isUint8Array(data));
}

/** Most text is a short name or subject, and a loop copies that more quickly than two native calls do. */
function writeText(writer: ByteWriter, text: string): ByteWriter {
  if (!isShortAscii(text)) return writer.text(text);
  writer.varint(text.length);
  for (let at = 0; at < text.length; at++) writer.u8(text.charCodeAt(at));
  return writer;
}

function isShortAscii(text: string): boolean {
  if (text.length > SHORT_TEXT) return false;
  for (let at = 0; at < text.length; at++) if (text.charCodeAt(at) > 0x7f) return false;
  return true;
}

/** Text and bytes have the same form: the length, then the bytes. */
function writeBytes(writer: ByteWriter, data: string | Uint8Array): void {
  if (typeof data === "string") writer.text(data);
  else writer.varint(data.length).bytes(data);
}

function writeFields(writer: ByteWriter, value: object, names: string[], live: LiveArguments, depth: number): void {
  writer.varint(names.length);
  for (const name of names) write(writeText(writer, name), Reflect.get(value, name), live, depth);
}

/** An instance of a class may have its options in getters, which do not count among its keys. */
function fieldsOfInstance(value: object): string[] {
  const names = new Set<string>();
  for (const name in value) names.add(name);
  for (let type = Object.getPrototypeOf(value); type && Object.getPrototypeOf(type); type = Object.getPrototypeOf(type))
    for (const [name, { get }] of Object.entries(Object.getOwnPropertyDescriptors(type))) if (get) names.add(name);
  return [...names];
}

/** The subjects go as one text, joined by line feeds, since each string costs a native call to write and to read. */
function writeStoredMessages(writer: ByteWriter, messages: StoredMessage[], depth: number): void {
  const least = { seq: messages[0].seq, timestamp: messages[0].timestamp };
  for (const { seq, batchLastSeq, timestamp } of messages) {
    least.seq = Math.min(least.seq, seq, batchLastSeq);
    least.timestamp = Math.min(least.timestamp, timestamp);
  }
  writer.varint(messages.length).varint(least.seq).varint(least.timestamp);
  writer.text(messages.map(({ subject }) => subject).join("\n"));
  for (const message of messages) writeStoredMessage(writer, message, least, depth);
}

/** Writes all but the subject. The fields that not every message has follow the others by name. */
function writeStoredMessage(writer: ByteWriter, message: StoredMessage, least: Least, depth: number): void {
  const { seq, timestamp, data, tombstone, batchLastSeq } = message;
  writeBytes(writer.varint(seq - least.seq).varint(timestamp - least.timestamp), data);
  writer.u8(Number(tombstone)).varint(batchLastSeq - least.seq);
  let fields = 0;
  for (const _ in message) fields++;
  if (fields === MESSAGE_FIELDS) writer.varint(0);
  else writeFields(writer, message, Object.keys(message).slice(MESSAGE_FIELDS), {}, depth);
}

function writeError(writer: ByteWriter, error: Error, depth: number): void {
  // Only one level of causes crosses, which is where the system's error is.
  const cause = depth < 4 && isNativeError(error.cause) ? error.cause : undefined;
  const fields = { ...error, name: error.name, message: error.message, cause };
  const names = Object.keys(fields).filter((name) => name === "cause" || typeof Reflect.get(error, name) !== "object");
  writeFields(writer.u8(Tag.error), fields, names, {}, depth + 2);
}

class Decoder {
  readonly #reader: ByteReader;
  readonly #standIns: StandIns | undefined;
  readonly #memory: ArrayBufferLike;
  readonly #offset: number;
  #values = 0;

  constructor(reader: ByteReader, standIns: StandIns | undefined) {
    this.#reader = reader;
    this.#standIns = standIns;
    this.#memory = reader.buffer.buffer;
    this.#offset = reader.buffer.byteOffset;
  }

  read(depth: number): unknown {
    const reader = this.#reader;
    if (depth > MAX_DEPTH + 4) throw malformed("values are nested too deep");
    switch (reader.u8()) {
      case Tag.undefined:
        return undefined;
      case Tag.null:
        return null;
      case Tag.false:
        return false;
      case Tag.true:
        return true;
      case Tag.integer:
        return reader.varint();
      case Tag.number:
        return Number(reader.text());
      case Tag.bigint:
        return BigInt(reader.text().slice(0, 40));
      case Tag.text:
        return reader.text();
      case Tag.illFormedText:
        return this.#illFormedText();
      case Tag.bytes:
        return this.#bytes();
      case Tag.date:
        return new Date(Number(reader.text()));
      case Tag.array:
        return this.#array(depth);
      case Tag.object:
        return this.#fields({}, depth);
      case Tag.map:
        return this.#map(depth);
      case Tag.error:
        return this.#error(depth);
      case Tag.callback:
        return this.#live().callback(reader.varint());
      case Tag.signal:
        return this.#live().signal;
      case Tag.other:
        return new Set();
      case Tag.newMessage:
        return { subject: reader.text(), data: this.#data() };
      case Tag.append:
        return { subject: reader.text(), data: this.#data(), options: this.read(depth + 1) };
      case Tag.tombstone:
        return { subject: reader.text(), data: null, options: this.read(depth + 1) };
      case Tag.storedMessage:
        return this.#storedMessage(reader.text(), ZERO, depth);
      case Tag.storedMessages:
        return this.#storedMessages(depth + 1);
      default:
        throw malformed("a value has an unknown tag");
    }
  }

  #live(): StandIns {
    if (!this.#standIns) throw malformed("only a call's arguments may hold a function or a signal");
    return this.#standIns;
  }

  #count(): number {
    const count = this.#reader.count();
    this.#values += count;
    if (this.#values > MAX_VALUES) throw malformed("there are too many values");
    return count;
  }

  #name(): string {
    const reader = this.#reader;
    return nameIn(reader.buffer, reader.skip(reader.varint()), reader.position);
  }

  #illFormedText(): string {
    const json = this.#reader.text();
    if (!json.startsWith('"')) throw malformed("text is not a JSON string");
    return JSON.parse(json);
  }

  #bytes(): Buffer {
    const length = this.#reader.varint();
    return length === 0 ? NO_BYTES : this.#reader.take(length);
  }

  /** A payload is a plain array, as in a store that is not shared. That is also quicker to make than a `Buffer`. */
  #data(): Uint8Array {
    const length = this.#reader.varint();
    return new Uint8Array(this.#memory, this.#offset + this.#reader.skip(length), length);
  }

  #array(depth: number): unknown[] {
    const items: unknown[] = [];
    for (let left = this.#count(); left > 0; left--) items.push(this.read(depth + 1));
    return items;
  }

  #fields<T extends object>(into: T, depth: number): T {
    for (let left = this.#count(); left > 0; left--) {
      const [name, value] = [this.#name(), this.read(depth + 1)];
      // A header may be named "__proto__", and assigning to that name would change the object's prototype.
      if (name !== "__proto__") (into as Record<string, unknown>)[name] = value;
      else Object.defineProperty(into, name, { value, enumerable: true, writable: true, configurable: true });
    }
    return into;
  }

  #map(depth: number): Map<unknown, unknown> {
    const items = this.read(depth + 1);
    if (!Array.isArray(items)) throw malformed("a map has no entries");
    const map = new Map();
    for (let at = 0; at < items.length; at += 2) map.set(items[at], items[at + 1]);
    return map;
  }

  #error(depth: number): Error {
    const {
      name = "Error",
      message = "",
      cause,
      ...fields
    } = this.#fields<Partial<Error & { code: ErrorCode }>>({}, depth);
    if (name === "StoreError") return Object.assign(new StoreError(fields.code ?? "IO", message, { cause }), fields);
    return Object.assign(new Error(message, cause ? { cause } : undefined), { name }, fields);
  }

  #storedMessages(depth: number): StoredMessage[] {
    const count = this.#count();
    const least = { seq: this.#reader.varint(), timestamp: this.#reader.varint() };
    const subjects = this.#reader.text().split("\n", count);
    if (subjects.length < count) throw malformed("a message has no subject");
    return subjects.map((subject) => this.#storedMessage(subject, least, depth));
  }

  #storedMessage(subject: string, least: Least, depth: number): StoredMessage {
    const reader = this.#reader;
    const message = new StoredMessage(
      least.seq + reader.varint(),
      subject,
      least.timestamp + reader.varint(),
      this.#data(),
      reader.u8() === 1,
      least.seq + reader.varint(),
    );
    return this.#fields(message, depth);
  }
}
