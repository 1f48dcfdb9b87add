// What the encoder and the decoder must agree on. docs/format.md describes the same in words.

export const MAX_COLUMNS: u32 = 4096;
/** A message is a value at depth 0, and the values in its slots are at depth 1. */
export const MAX_DEPTH: u32 = 24;

/** This column is not stored. It holds the number of each message's subject, for other columns to predict from. */
export const SUBJECT_COLUMN: u32 = 0;
export const MESSAGE_COLUMN: u32 = 1;

// A column's streams. The bytes of a varint go to successive streams, so that each stream holds bytes of one weight.
export const TEXT: u32 = 0;
export const CODES: u32 = 1;
export const LAST_CODES: u32 = 2;
export const NUMBERS: u32 = 3;
export const LAST_NUMBERS: u32 = 6;
export const STREAMS: u32 = 7;

// Each value has a code. From FIRST_INDEXED on, even codes name a form of the column, and odd ones an earlier value.
export const AS_PREDICTED: u32 = 0;
export const NEW_TEMPLATE: u32 = 1;
export const NEW_NUMBER_FORM: u32 = 2;
export const FROM_ELSEWHERE: u32 = 3;
export const FIRST_INDEXED: u32 = 4;

// The bytes that have a meaning in a template.
export const END: u8 = 0;
export const SLOT: u8 = 1;
export const ESCAPE: u8 = 2;

// The flags of a column's coding.
/** The prediction is the latest value of the column's partner. */
export const FOLLOWS: u32 = 1;
/** The prediction is what this column held when its partner last had the value that it has now. */
export const KEYED: u32 = 2;
/** Numbers are stored as differences from the prediction. */
export const DIFFERENCES: u32 = 4;
/** Earlier values are counted back from the last, and not from the first. */
export const BY_DISTANCE: u32 = 8;
export const ALL_FLAGS: u32 = 15;

// The kinds of form.
export const DECIMAL: u8 = 0;
export const NEGATIVE: u8 = 1;
export const LOWER_HEX: u8 = 2;
export const UPPER_HEX: u8 = 3;
export const CLOCK: u8 = 4;
export const SPACED_TIME: u8 = 5;
export const ISO_TIME: u8 = 6;
export const UTC_TIME: u8 = 7;
export const TEMPLATE: u8 = 8;

/** How a value is spelled: as a number of some kind, or as a template, which is text with slots for other values. */
@unmanaged export class Form {
  kind: u8;
  /** The least number of digits before the point. */
  width: u8;
  /** The number of digits after the point. */
  scale: u8;

  @inline get isHex(): bool {
    return this.kind == LOWER_HEX || this.kind == UPPER_HEX;
  }
}

@unmanaged export class Value {
  /** A number's digits, without the point. Values with templates are counted, and have their count here. */
  bits: u64;
  form: Form;

  @inline get isNumber(): bool {
    return this.form.kind != TEMPLATE;
  }
}
