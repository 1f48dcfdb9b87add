/** The block format, a byte at a time and with no tricks. Gives the elements' kinds too; undefined if corrupt. */
export function modelDecode(block: Uint8Array, content: Uint8Array = new Uint8Array(0), repeat = 0) {
  let at = 0;
  const take = (count: number) => {
    let value = 0;
    for (let index = 0; index < count; index++) value += block[at++] * 256 ** index;
    return value;
  };
  let length = 0;
  do {
    if (at === 5 || at === block.length) return undefined;
    length += (block[at] & 127) * 128 ** at;
  } while (block[at++] > 127);

  const plain: number[] = [];
  const kinds = new Set<string>();
  let offset = content.length - repeat;
  while (at < block.length) {
    const tag = take(1);
    const upper = tag >> 2;
    let kind = ["literal", "copy1", "copy2", "copy4"][tag & 3];
    let count = upper + 1;
    if (kind === "literal") {
      if (upper >= 60) count = take(upper - 59) + 1;
    } else if (kind === "copy1") {
      const stated = (upper >> 3) * 256 + take(1);
      const bits = upper & 7;
      if (stated === 0) kind = "repeat";
      else offset = stated;
      count = stated === 0 && bits > 4 ? [8, 260, 65_540][bits - 5] + take(bits - 4) : 4 + bits;
    } else {
      offset = take(kind === "copy2" ? 2 : 4);
    }
    if (at > block.length || plain.length + count > length) return undefined;
    if (kind === "literal" ? at + count > block.length : offset === 0) return undefined;
    if (kind !== "literal" && offset > plain.length) {
      const start = content.length - (offset - plain.length);
      if (plain.length > 65_535 || start < 0 || start + count > content.length) return undefined;
      for (let index = 0; index < count; index++) plain.push(content[start + index]);
      kinds.add(`${kind} from the dictionary`);
      continue;
    }
    while (count-- > 0) plain.push(kind === "literal" ? block[at++] : plain[plain.length - offset]);
    kinds.add(kind);
  }
  return plain.length === length ? { plain: Buffer.from(plain), kinds } : undefined;
}
