declare module "fs-native-extensions" {
  /** Takes an exclusive kernel lock, held until the descriptor closes. False if another descriptor has it. */
  export function tryLock(fd: number): boolean;
}
