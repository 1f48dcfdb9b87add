export { CODECS, levelRule } from "./codecs.js";
export { type Compression, codecOf, pack, unpack, unpackRange } from "./packed.js";
