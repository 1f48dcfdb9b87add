export { CODECS, levelRule } from "./codecs.js";
export { COMPRESSIONS, type Compression, codecOf, pack, unpack, unpackRange } from "./packed.js";
