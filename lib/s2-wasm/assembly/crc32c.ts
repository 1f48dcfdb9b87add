// CRC-32C, eight bytes a step. Table k holds the remainder of each byte followed by k zero bytes.

const POLYNOMIAL: u32 = 0x82f63b78;
const TABLES = <u32>memory.data(8 * 1024, 16);

@inline function remainder(table: u32, byte: u32): u32 {
  return load<u32>(TABLES + (table << 10) + ((byte & 0xff) << 2));
}

for (let entry: u32 = 0; entry < 8 * 256; entry++) {
  let crc = entry < 256 ? entry : load<u32>(TABLES + ((entry - 256) << 2));
  for (let bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ (crc & 1 ? POLYNOMIAL : 0);
  store<u32>(TABLES + (entry << 2), crc);
}

@inline function remainderOfWord(table: u32, word: u32): u32 {
  const low = remainder(table + 3, word) ^ remainder(table + 2, word >> 8);
  return low ^ (remainder(table + 1, word >> 16) ^ remainder(table, word >> 24));
}

export function crc32c(at: u32, length: u32): u32 {
  const end = at + length;
  let crc: u32 = 0xffffffff;
  for (; at + 8 <= end; at += 8) crc = remainderOfWord(0, load<u32>(at, 4)) ^ remainderOfWord(4, load<u32>(at) ^ crc);
  for (; at < end; at++) crc = remainder(0, crc ^ load<u8>(at)) ^ (crc >> 8);
  return ~crc;
}
