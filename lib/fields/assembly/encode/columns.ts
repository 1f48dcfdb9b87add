// What the scanners make of a chunk: columns, each a list of values. Equal bytes are one value, wherever they occur.

import { Form, MAX_COLUMNS, Value } from "../format";
import { allocate, create, isSet, List } from "../memory";
import { Interner } from "./interner";

/** Past this many, the places inside a column's values share one column. */
const MOST_CHILDREN: u32 = 512;
export const SHARED_PLACE: u32 = 0;
/** The keys in this many of a column's first values are taken to be common, and others once seen this often. */
const TRUSTED_VALUES: u32 = 2;
const COMMON_SIGHTINGS: u32 = 8;
const SIGHTING_BITS: u32 = 16;

/** A form, with the bytes that describe it in a text stream. */
@unmanaged export class SpelledForm extends Form {
  hash: u32;
  start: usize;
  length: usize;
  next: SpelledForm;
  hasSlots: bool;
  /** The last pass over a column that met this form, and the index that it has there. */
  pass: u32;
  index: u32;
}

@unmanaged export class ScannedValue extends Value {
  hash: u32;
  start: usize;
  length: usize;
  next: ScannedValue;
  /** The moment at which it first occurred. */
  born: u32;
  /** How many levels of values lie inside it. */
  height: u16;
  lastColumn: u16;
  /** The strings inside it that were noted for echoes. */
  firstNote: u32;
  notes: u16;
  /** The last pass over a column that met this value, and the index that it has there. */
  pass: u32;
  index: u32;
}

@unmanaged export class Column {
  /** The parent's number and the place within it, by which the column is found. */
  identity: u64;
  hash: u32;
  start: usize;
  length: usize;
  next: Column;

  id: u32;
  children: u32;
  values: List<ScannedValue>;
  /** When each value occurred, counting the values of all columns. */
  moments: List<u32>;
  numbers: u32;
  /** How many values last occurred in another column, or never. */
  novelties: u32;
  /** The column in which most of those last occurred, if one has a majority, and by how many votes it leads. */
  origin: u32;
  originLead: u32;
  /** The number of values that were scanned, and how many of the recent ones needed a new template. */
  scanned: u32;
  newTemplates: u32;
  /** Until `scanned` reaches this, the values count as free text, which cutting up would only make larger. */
  freeUntil: u32;

  @inline get isFree(): bool {
    return this.scanned < this.freeUntil;
  }

  @inline hashAt(place: u32): u32 {
    return <u32>((((<u64>place << 12) | this.id) * 0x9e3779b97f4a7c15) >> 32);
  }

  /** The column for a place inside this column's values, such as a key of an object. */
  child(place: u32): Column {
    const identity = (<u64>this.id << 32) | place;
    store<u64>(SOUGHT, identity);
    const hash = this.hashAt(place);
    let child = byIdentity.find(hash, SOUGHT, 8);
    if (isSet(child)) return child;
    if (columns.length == MAX_COLUMNS) return this;
    if (this.children >= MOST_CHILDREN && place != SHARED_PLACE) return this.child(SHARED_PLACE);
    this.children++;
    child = addColumn();
    child.identity = identity;
    byIdentity.add(child, hash, changetype<usize>(child), 8);
    return child;
  }

  /** Whether a key is common enough for its values to have a column. Those of a rare key compress best beside it. */
  isCommon(place: u32): bool {
    const count = sightings + (this.hashAt(place) >> (32 - SIGHTING_BITS));
    const seen = <u32>load<u8>(count);
    if (seen >= COMMON_SIGHTINGS) return true;
    const isTrusted = this.scanned < TRUSTED_VALUES && this.children < MOST_CHILDREN && columns.length < MAX_COLUMNS / 2;
    store<u8>(count, isTrusted ? COMMON_SIGHTINGS : seen + 1);
    return isTrusted;
  }

  add(value: ScannedValue): void {
    this.values.push(value);
    this.moments.push(timeline.length);
    timeline.push(<u16>this.id);
    const last = <u32>value.lastColumn;
    if (last == this.id) return;
    value.lastColumn = <u16>this.id;
    this.novelties++;
    if (last == 0) return;
    if (this.originLead == 0) this.origin = last;
    this.originLead += this.origin == last ? 1 : -1;
  }
}

const SOUGHT = memory.data(32, 8);

export let columns = changetype<List<Column>>(0);
/** The number of the column that took a value at each moment. */
export let timeline = changetype<List<u16>>(0);
/** How often each key of each column has been seen, by a hash of the two. */
let sightings: usize = 0;
let byIdentity = changetype<Interner<Column>>(0);

function addColumn(): Column {
  const column = create<Column>();
  column.id = columns.length;
  column.values = create<List<ScannedValue>>();
  column.moments = create<List<u32>>();
  columns.push(column);
  return column;
}

/** Starts with the columns of subjects and of messages. */
export function beginColumns(): void {
  columns = create<List<Column>>();
  timeline = create<List<u16>>();
  byIdentity = Interner.sized<Column>(MAX_COLUMNS);
  sightings = allocate(1 << SIGHTING_BITS);
  addColumn();
  addColumn();
}
