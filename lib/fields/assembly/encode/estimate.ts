// Estimates what the last stage will make of a column's streams, from how often each byte occurs in each.

import { STREAMS } from "../format";

/** About what it costs to describe one more byte of a Huffman code. */
const BITS_A_SYMBOL: f32 = 4;

const COUNTS = memory.data(2 * 256 * STREAMS, 16);

export function beginEstimate(): void {
  memory.fill(COUNTS, 0, 2 * 256 * STREAMS);
}

@inline export function countByte(stream: u32, byte: u32): void {
  const at = COUNTS + 2 * (256 * stream + byte);
  store<u16>(at, load<u16>(at) + 1);
}

/** The count times its logarithm, which is read off the bits of a float and corrected by a parabola. */
@inline function weigh(count: u32): f32 {
  const bits = reinterpret<u32>(<f32>count);
  const fraction = <f32>(bits & 0x7fffff) / 0x800000;
  return <f32>count * (<f32>((bits >> 23) - 127) + fraction + 0.3466 * fraction * (1 - fraction));
}

export function estimatedBits(): f32 {
  let bits: f32 = 0;
  for (let stream: u32 = 0; stream < STREAMS; stream++) {
    let total: u32 = 0;
    for (let at = COUNTS + 512 * stream, end = at + 512; at < end; at += 16) {
      let used = i16x8.bitmask(i16x8.ne(v128.load(at), i16x8.splat(0)));
      for (; used != 0; used &= used - 1) {
        const count = <u32>load<u16>(at + 2 * ctz(used));
        total += count;
        bits += BITS_A_SYMBOL - weigh(count);
      }
    }
    if (total > 0) bits += weigh(total);
  }
  return bits;
}
