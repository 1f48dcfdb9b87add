// The steps of encoding a chunk. The host scans every message, writes every column, and then takes the streams.

import { byteAt, Char } from "../characters";
import { ALL_FLAGS, Form, MESSAGE_COLUMN, STREAMS, SUBJECT_COLUMN, TEXT } from "../format";
import { allocate, check, create, List, pushVarint } from "../memory";
import { zigzag } from "../prediction";
import { beginCoder, streamAt, write } from "./coder";
import { beginColumns, columns, ScannedValue } from "./columns";
import { beginEchoes, forgetEchoes } from "./echoes";
import { endOfJson, opensJson } from "./json";
import { planFor } from "./plan";
import { delimiter, setDelimiter } from "./row";
import { addValue, beginValues, Syntax, templateBytes } from "./values";

/** A message is scanned in one step, and the event loop waits for it, so a larger one is left whole. */
const MOST_SCANNED_BYTES: usize = 256 * 1024;

let subjects = changetype<List<ScannedValue>>(0);
/** The directory of columns, and in the end their streams as well. */
let output = changetype<List<u8>>(0);
/** The streams of every column, end to end. */
let streams: usize = 0;

/** A `rowDelimiter` of 0 says that the messages are not rows. */
export function beginEncoding(bytes: u32, rowDelimiter: u32): void {
  beginColumns();
  beginValues(bytes);
  beginEchoes();
  setDelimiter(rowDelimiter);
  subjects = create<List<ScannedValue>>();
}

/** Subjects are numbered from 0 in the order of their first use. */
export function scanMessage(start: usize, end: usize, subject: u32): void {
  if (subject == subjects.length) {
    const value = create<ScannedValue>();
    value.form = create<Form>();
    value.bits = subject;
    subjects.push(value);
    columns.at(SUBJECT_COLUMN).novelties++;
  }
  check(subject < subjects.length);
  columns.at(SUBJECT_COLUMN).add(subjects.at(subject));
  forgetEchoes();
  addValue(columns.at(MESSAGE_COLUMN), start, end, syntaxOf(start, end), 0);
}

function syntaxOf(start: usize, end: usize): Syntax {
  if (end - start > MOST_SCANNED_BYTES) return Syntax.Opaque;
  // A line of a log may start with a bracket too, but then much of it follows the bracket's match.
  const opens = start < end && opensJson(byteAt(start));
  const isJson = opens && (byteAt(start + 1) == Char.Quote || endOfJson(start, end) + 2 >= end);
  return isJson ? Syntax.Json : delimiter != 0 ? Syntax.Row : Syntax.Text;
}

export function bytesInTemplates(): u32 {
  return templateBytes;
}

/** Returns the number of columns. */
export function endScanning(): u32 {
  beginCoder();
  streams = allocate(columns.length * STREAMS * offsetof<List<u8>>());
  output = create<List<u8>>();
  pushVarint(output, columns.length);
  return columns.length;
}

export function valuesIn(id: u32): u32 {
  return columns.at(id).values.length;
}

export function writeColumn(id: u32): void {
  const column = columns.at(id);
  const plan = planFor(column);
  write(column, plan.flags, plan.partner, changetype<usize>(streamOf(id, 0)));
  pushVarint(output, plan.flags & ALL_FLAGS);
  pushVarint(output, <u32>zigzag(<u64>id - <u64>plan.partner.id));
  for (let stream: u32 = 0; stream < STREAMS; stream++) pushVarint(output, streamOf(id, stream).length);
}

/** Puts the streams after the directory, and returns its address. */
export function gatherStreams(): usize {
  for (let stream: u32 = 0; stream < STREAMS; stream++)
    for (let id = MESSAGE_COLUMN; id < columns.length; id++)
      output.append(streamOf(id, stream).start, streamOf(id, stream).length);
  return output.start;
}

export function bytesInStreams(): u32 {
  return output.length;
}

export function bytesInText(): u32 {
  let bytes: u32 = 0;
  for (let id = MESSAGE_COLUMN; id < columns.length; id++) bytes += streamOf(id, TEXT).length;
  return bytes;
}

function streamOf(id: u32, stream: u32): List<u8> {
  return streamAt(streams, id * STREAMS + stream);
}
