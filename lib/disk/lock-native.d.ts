// Types for the one function that is used from fs-native-extensions.

declare module "fs-native-extensions" {
  /** Takes an exclusive kernel lock until the descriptor closes. Returns false if another descriptor holds it. */
  export function tryLock(fd: number): boolean;
}
