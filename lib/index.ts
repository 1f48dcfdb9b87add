export type * from "./api/config.js";
export type * from "./api/consumer.js";
export type * from "./api/message.js";
export type * from "./api/producer.js";
export type * from "./api/store.js";
export type * from "./api/stream.js";
export type * from "./api/usage.js";
export { type ErrorCode, StoreError } from "./message/errors.js";
export { FileStore } from "./store/file-store.js";
