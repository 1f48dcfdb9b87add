// What the rest of the library uses of compression: the names of the codecs, and packing and unpacking.

export { CODECS, checkCodecLoads, levelRule } from "./codecs.js";
export { COMPRESSIONS, type Compression, codecOf, LARGE_PIECE_BYTES, pack, unpack, unpackRange } from "./packed.js";
