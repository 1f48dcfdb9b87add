export type { AppendTo } from "../consumer/source.js";
