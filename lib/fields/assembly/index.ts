// The hot loops of the fields codec. ../engine.ts lists what the host calls.

import { allocate as allocateInline } from "./memory";

export * from "./decode/index";
export * from "./encode/index";
export { freeAll } from "./memory";

export function allocate(bytes: usize): usize {
  return allocateInline(bytes);
}
