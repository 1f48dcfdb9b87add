// An element starts with a tag: its kind in the low two bits, and six upper bits.
//
//   kind      upper bits                      then
//   LITERAL   length - 1, or 60 to 63         for 60 to 63, length - 1 in 1 to 4 bytes; the bytes themselves
//   COPY_1    offset >> 8 (3), length - 4 (3) the offset's low byte
//   COPY_2    length - 1                      the offset in 2 bytes
//   COPY_4    length - 1                      the offset in 4 bytes
//
// A COPY_1 with offset 0 is a repeat of the last offset. Its length bits 5, 6 and 7 mean that the
// length, less REPEAT_BASE_1, _2 or _3, follows in that many bytes.

export const LITERAL: u32 = 0;
export const COPY_1: u32 = 1;
export const COPY_2: u32 = 2;
export const COPY_4: u32 = 3;

export const LONGEST_SHORT_LITERAL: u32 = 60;
export const LONGEST_COPY_1: u32 = 11;
export const LONGEST_COPY: u32 = 64;
export const LONGEST_SHORT_REPEAT: u32 = 8;
export const FARTHEST_COPY_1: u32 = 2047;
export const FARTHEST_COPY_2: u32 = 65535;

/** A copy from a dictionary must start within this many bytes of the output's start. */
export const DICTIONARY_REACH: u32 = 65536;

export const REPEAT_BASE_1: u32 = 8;
export const REPEAT_BASE_2: u32 = 260;
export const REPEAT_BASE_3: u32 = 65540;
