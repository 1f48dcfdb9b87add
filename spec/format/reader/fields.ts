// Decodes bodies that are split into fields.

import assert from "node:assert/strict";
import { brotliDecompressSync } from "node:zlib";
import { Cursor, times } from "./values.js";

const [FOLLOWS, KEYED, DIFFERENCES, BY_DISTANCE] = [1, 2, 4, 8];
const unzigzag = (stored) => (stored % 2n === 0n ? stored / 2n : -(stored + 1n) / 2n);
const integer = (number) => ({ form: { kind: 0, width: 1, scale: 0 }, number: BigInt(number) });

/** Takes the position of each message's subject, and returns each message's body. */
export function readFields(packed, subjects) {
  const head = new Cursor(packed);
  const length = head.varint();
  const cursor = new Cursor(brotliDecompressSync(head.rest()));
  assert.equal(cursor.left, length);

  const columns = times(cursor.varint(), (id) => {
    const state = { latest: integer(0), forms: [], remembered: [], table: new Map() };
    if (id === 0) return state;
    const [flags, partner] = [cursor.varint(), id - Number(unzigzag(BigInt(cursor.varint())))];
    const lengths = times(7, () => cursor.varint());
    const tableBits = Math.min(14, lengths[1].toString(2).length + 1);
    return { ...state, flags, partner, lengths, tableBits, streams: [] };
  });
  const stored = columns.slice(1);
  for (let stream = 0; stream < 7; stream++)
    for (const column of stored) column.streams.push(new Cursor(cursor.take(column.lengths[stream])));
  cursor.end();

  const chunk = { columns, filled: [] };
  const bodies = Array.from(subjects, (subject) => {
    columns[0].latest = integer(subject);
    return Buffer.from(textOf(readValue(chunk, columns[1])), "latin1");
  });
  for (const column of stored) for (const stream of column.streams) stream.end();
  return bodies;
}

function readValue(chunk, column) {
  const { flags, forms, remembered, streams, table } = column;
  const partner = chunk.columns[column.partner].latest;
  const place = BigInt.asUintN(32, partner.number * 0x9e3779b1n) >> BigInt(32 - column.tableBits);
  const predicted = flags & KEYED ? (table.get(place) ?? column.latest) : flags & FOLLOWS ? partner : integer(0);

  const code = Number(spreadVarint(streams.slice(1, 3)));
  const isEarlier = code > 4 && code % 2 === 1;
  let value = predicted;
  if (isEarlier) {
    value = remembered.at(flags & BY_DISTANCE ? -1 - (code - 5) / 2 : (code - 5) / 2);
  } else if (code === 3) {
    value = chunk.filled.at(-1 - Number(spreadVarint(streams.slice(3))));
  } else if (code !== 0) {
    const form = code === 1 ? readTemplate(streams[0]) : code === 2 ? readForm(streams[0]) : forms[(code - 4) / 2];
    if (code === 2 || (code === 1 && form.slots.length > 0)) forms.push(form);
    value = { form, number: form.slots ? BigInt(chunk.filled.length) : readNumber(column, form, predicted) };
    if (form.slots) chunk.filled.push(value);
  }

  column.latest = value;
  table.set(place, value);
  if (flags & BY_DISTANCE || !(code === 0 || isEarlier)) remembered.push(value);
  if (value.form.slots && value.text === undefined) {
    const texts = value.form.slots.map((id) => textOf(readValue(chunk, chunk.columns[id])));
    value.text = value.form.texts.map((text, at) => text + (texts[at] ?? "")).join("");
  }
  return value;
}

function spreadVarint(streams) {
  const byte = streams[0].u8();
  if (byte < 128) return BigInt(byte);
  return BigInt(byte - 128) + 128n * spreadVarint(streams.length > 1 ? streams.slice(1) : streams);
}

function readForm(cursor) {
  return { kind: cursor.u8(), width: cursor.u8(), scale: cursor.u8() };
}

function readTemplate(cursor) {
  const [texts, slots] = [[""], []];
  for (let byte = cursor.u8(); byte !== 0; byte = cursor.u8()) {
    if (byte === 1) {
      slots.push(cursor.varint());
      texts.push("");
    } else texts[slots.length] += String.fromCharCode(byte === 2 ? cursor.u8() : byte);
  }
  return { texts, slots };
}

function readNumber({ flags, streams }, { kind, width, scale }, predicted) {
  if (flags & DIFFERENCES) {
    const { form, number } = predicted;
    const base = form.slots ? 0n : (number * 10n ** BigInt(scale)) / 10n ** BigInt(form.scale);
    return BigInt.asUintN(64, base + unzigzag(spreadVarint(streams.slice(3))));
  }
  if (kind !== 2 && kind !== 3) return spreadVarint(streams.slice(3));
  const bytes = times(Math.ceil(width / 2), (at) => streams[Math.min(3 + at, 6)].u8());
  return bytes.reduceRight((number, byte) => 256n * number + BigInt(byte), 0n);
}

function textOf({ form, number, text }) {
  if (form.slots) return text;
  const { kind, width, scale } = form;
  const pad = (value, digits = 2) => String(value).padStart(digits, "0");
  if (kind === 2) return pad(number.toString(16), width);
  if (kind === 3) return pad(number.toString(16), width).toUpperCase();
  const unit = 10n ** BigInt(scale);
  const [whole, fraction] = [number / unit, scale > 0 ? `.${pad(number % unit, scale)}` : ""];
  if (kind < 2) return (kind === 1 ? "-" : "") + pad(whole, width) + fraction;
  const clock = `${pad((whole / 3600n) % 24n)}:${pad((whole / 60n) % 60n)}:${pad(whole % 60n)}${fraction}`;
  const days = whole / 86_400n;
  const date = `${1900n + days / 372n}-${pad(((days / 31n) % 12n) + 1n)}-${pad((days % 31n) + 1n)}`;
  return [clock, `${date} ${clock}`, `${date}T${clock}`, `${date}T${clock}Z`][kind - 4];
}
